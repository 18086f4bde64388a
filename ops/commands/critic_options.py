"""The flags that choose the critic's models. Use as `@with_options(critic=critic_options)`."""

import os
import re
from dataclasses import replace
from typing import Annotated, Any

import orjson
import typer

from secondpass.agents.critic.settings import CriticSettings, Endpoint, Prices, infer_api, provider_key
from secondpass.ops.commands.options import option
from secondpass.schemas.base import Millis

_SPAN = re.compile(r"(\d{1,9}(?:\.\d*)?|\.\d+)\s*(ms|s|m|)")
_UNITS = {"ms": 1, "s": 1000, "": 1000, "m": 60_000}

_API = "openai or anthropic. Inferred from the URL."
_PRICE = "Per million tokens: INPUT,OUTPUT or INPUT,CACHED,OUTPUT or INPUT,CACHED,CACHE_WRITE,OUTPUT."
_PARAM = "A further request parameter, such as temperature=0. May be repeated."


def _option(name: str, metavar: str, help: str) -> Any:
    panel = {"critic": "Critic", "premium": "Premium model", "fallback": "Fallback model"}[name.partition("-")[0]]
    return option(name, help, metavar=metavar, panel=panel)


def critic_options(
    critic_url: Annotated[
        str | None, _option("critic-url", "URL", "The model's base URL. Its key is read from SECONDPASS_CRITIC_KEY.")
    ] = None,
    critic_model: Annotated[str | None, _option("critic-model", "NAME", "The model's name.")] = None,
    critic_timeout: Annotated[
        str, _option("critic-timeout", "TIME", "How long a review may take: 10s, 500ms or bare seconds.")
    ] = "10s",
    critic_api: Annotated[str | None, _option("critic-api", "API", _API)] = None,
    critic_price: Annotated[str | None, _option("critic-price", "PRICES", _PRICE)] = None,
    critic_param: Annotated[list[str] | None, _option("critic-param", "KEY=VALUE", _PARAM)] = None,
    critic_concurrency: Annotated[int, _option("critic-concurrency", "N", "The most calls in flight.")] = 2048,
    premium_url: Annotated[
        str | None, _option("premium-url", "URL", "Defaults to the critic's. Key: SECONDPASS_PREMIUM_KEY.")
    ] = None,
    premium_model: Annotated[str | None, _option("premium-model", "NAME", "The model for high stakes.")] = None,
    premium_timeout: Annotated[str | None, _option("premium-timeout", "TIME", "Defaults to the critic's.")] = None,
    premium_api: Annotated[str | None, _option("premium-api", "API", _API)] = None,
    premium_price: Annotated[str | None, _option("premium-price", "PRICES", _PRICE)] = None,
    premium_param: Annotated[list[str] | None, _option("premium-param", "KEY=VALUE", _PARAM)] = None,
    fallback_url: Annotated[
        str | None, _option("fallback-url", "URL", "Defaults to the critic's. Key: SECONDPASS_FALLBACK_KEY.")
    ] = None,
    fallback_model: Annotated[
        str | None, _option("fallback-model", "NAME", "The model that takes over from one that failed.")
    ] = None,
    fallback_api: Annotated[str | None, _option("fallback-api", "API", _API)] = None,
    fallback_price: Annotated[str | None, _option("fallback-price", "PRICES", _PRICE)] = None,
    fallback_param: Annotated[list[str] | None, _option("fallback-param", "KEY=VALUE", _PARAM)] = None,
) -> CriticSettings:
    standard = _endpoint("critic", None, critic_url, critic_model, critic_api, critic_price, critic_param)
    premium = _endpoint("premium", standard, premium_url, premium_model, premium_api, premium_price, premium_param)
    fallback = _endpoint(
        "fallback", standard, fallback_url, fallback_model, fallback_api, fallback_price, fallback_param
    )
    if fallback and not (standard or premium):
        raise typer.BadParameter("a fallback needs a model to take over from", param_hint="--critic-url")
    if critic_concurrency < 1:
        raise typer.BadParameter("must be at least 1", param_hint="--critic-concurrency")
    return CriticSettings(
        standard=standard,
        premium=premium,
        fallback=fallback,
        timeout=_span(critic_timeout, "--critic-timeout"),
        premium_timeout=_span(premium_timeout, "--premium-timeout") if premium_timeout else None,
        concurrency=critic_concurrency,
    )


def _endpoint(
    role: str,
    standard: Endpoint | None,
    url: str | None,
    model: str | None,
    api: str | None,
    price: str | None,
    params: list[str] | None,
) -> Endpoint | None:
    if not url and not model:
        return None
    if not url:
        if standard is None:
            remedy = f"--{role}-model needs a base URL, such as https://api.openai.com/v1"
            raise typer.BadParameter(remedy, param_hint=f"--{role}-url")
        url, api = standard.url, api or standard.api
    try:
        url = url.strip()
        api = (api or infer_api(url)).lower()
        if api not in ("openai", "anthropic"):
            raise typer.BadParameter(f"{api!r} is neither openai nor anthropic", param_hint=f"--{role}-api")
        endpoint = Endpoint(
            url=url,
            model=model or None,
            api="anthropic" if api == "anthropic" else "openai",
            prices=_prices(price, f"--{role}-price") if price else None,
            params=dict(_param(text, f"--{role}-param") for text in params or ()),
        )
        inherited = standard.key if standard and standard.origin == endpoint.origin else None
        own = os.environ.get(f"SECONDPASS_{role.upper()}_KEY", "").strip()
        return replace(endpoint, key=own or inherited or provider_key(endpoint, os.environ))
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=f"--{role}-*") from None


def _span(text: str, flag: str) -> Millis:
    match = _SPAN.fullmatch(text.strip().lower())
    millis = round(float(match[1]) * _UNITS[match[2]]) if match else 0
    if millis < 1:
        raise typer.BadParameter(f"{text!r} is not a time above zero, such as 10s, 500ms or 2.5", param_hint=flag)
    return millis


def _prices(text: str, flag: str) -> Prices:
    try:
        match [float(part) for part in text.split(",")]:
            case [fresh, output]:
                return Prices(input=fresh, output=output)
            case [fresh, cached, output]:
                return Prices(input=fresh, cached=cached, output=output)
            case [fresh, cached, written, output]:
                return Prices(input=fresh, cached=cached, cache_write=written, output=output)
    except ValueError:
        pass
    raise typer.BadParameter(f"{text!r} is not INPUT,OUTPUT or INPUT,CACHED,OUTPUT, as in 3,0.3,15", param_hint=flag)


def _param(text: str, flag: str) -> tuple[str, object]:
    name, equals, value = text.partition("=")
    if not (name.strip() and equals):
        raise typer.BadParameter(f"{text!r} is not KEY=VALUE, as in temperature=0", param_hint=flag)
    try:
        return name.strip(), orjson.loads(value)
    except ValueError:
        if value.lstrip().startswith(("{", "[")):
            raise typer.BadParameter(f"the value of {name} is not valid JSON", param_hint=flag) from None
        return name.strip(), value
