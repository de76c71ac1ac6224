"""Language codes, in whichever standard a corpus or a user spells them."""

import functools


@functools.cache
def base_language(code: str) -> str:
    """`fr` for `fra`, `fre`, `fr-FR` and `fra_Latn`. A name that is no language code stays as it is."""
    from langcodes import Language, LanguageTagError

    try:
        return Language.get(code).prefer_macrolanguage().language or code
    except LanguageTagError:
        return code


def is_written_in_han(code: str) -> bool:
    """Whether Chinese characters are the language's usual script, as for Mandarin and Cantonese."""
    from langcodes import Language

    return Language.make(base_language(code)).maximize().script in ("Hans", "Hant")


def target_language(code: str) -> str:
    """`zh` for a pair as sacreBLEU spells it, `en-zh`. A language with its region, such as `zh-TW`, is no pair."""
    from langcodes import tag_is_valid

    parts = code.split("-")
    is_pair = len(parts) == 2 and all(map(tag_is_valid, parts)) and not tag_is_valid(code)
    return parts[1] if is_pair else code
