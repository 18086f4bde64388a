from secondpass.streams.kafka.cluster import Cluster


def test_a_client_made_from_an_address_does_not_ignore_the_tls_variable(monkeypatch):
    monkeypatch.setenv("SECONDPASS_TLS", "true")
    assert Cluster("127.0.0.1:9093").security.protocol == "SSL"
