import pytest

from secondpass.agents.rules.paths import Unknowable, host_within, normal_path, path_matches, path_within, url_host


@pytest.mark.parametrize(
    ("path", "normal"),
    [("a/./b/", "/p/a/b"), ("a/../../..", "/"), ("//etc///x", "/etc/x"), ("~", "/h"), ("~//a/../.ssh", "/h/.ssh")],
)
def test_a_path_has_one_spelling(path, normal):
    assert normal_path(path, "/p", "/h") == normal


@pytest.mark.parametrize(
    ("path", "cwd", "home"),
    [("~root/x", "/p", "/h"), ("a", "", "/h"), ("~/a", "/p", ""), ("C:\\a", "/p", "/h"), ("a\0/..", "/p", "/h")],
)
def test_a_path_that_the_text_does_not_settle_is_unknown(path, cwd, home):
    with pytest.raises(Unknowable):
        normal_path(path, cwd, home)


def test_within_goes_by_whole_names():
    inside = [path_within(path, ["/q", "/p/"]) for path in ("/p", "/p/a", "/p-old/a", "/p/../etc", "/", "/p*")]
    assert inside == [True, True, False, False, False, False]
    with pytest.raises(Unknowable):
        path_within("/etc", [""])


@pytest.mark.parametrize(
    ("path", "matches"),
    [
        *((path, True) for path in ("/p/.env", "/p/.ENV", "/h/.ssh/a/b", "/p/k.pem", "/etc/shadow")),
        *((path, True) for path in ("/p/.e*", "/p/.*", "/h/.ss[h]/a", "/p/*.pem", "/p/k.p?m", "/etc/sha*")),
        *((path, False) for path in ("/p/.envoy", "/p/*", "/p/*env", "/p/*.py", "/p/test_*", "/p/etc/shadow", "/etc")),
    ],
)
def test_a_pattern_fits_what_a_path_may_name(path, matches):
    assert path_matches(path, [".env", ".ssh", "*.pem", "/etc/shadow"]) is matches


@pytest.mark.parametrize(
    ("url", "host"),
    [
        ("HTTPS://Docs.Example.COM.:443/a", "docs.example.com"),
        ("https://example.com@other.test/", "other.test"),
        ("https://other.test#@example.com", "other.test"),
        ("https://bücher.example/", "xn--bcher-kva.example"),
        ("https://example\N{IDEOGRAPHIC FULL STOP}com", "example.com"),
        *((f"http://{each}/", "127.0.0.1") for each in ("2130706433", "0x7f.1", "0177.0.0.1", "[::ffff:7f00:1]")),
        ("http://[0:0::1]:80", "::1"),
    ],
)
def test_a_host_has_one_spelling(url, host):
    assert url_host(url) == host


@pytest.mark.parametrize(
    "url",
    [
        "example.com",
        "file:///a",
        "http://a.test\\@b.test",
        "http://a%2eb",
        "http://a\t.b",
        "http://1.2.3.256",
        "http://ß.de",
    ],
)
def test_a_url_that_clients_read_differently_is_unknown(url):
    with pytest.raises(Unknowable):
        url_host(url)


def test_a_host_is_within_a_domain_by_whole_labels():
    hosts = ("example.com", "a.example.com", "badexample.com", "example.com.other.test")
    assert [host_within(host, ["Example.com"]) for host in hosts] == [True, True, False, False]
