"""A database URL whose credentials stay out of messages. It has no heavy imports, for `--help`."""

import re
from dataclasses import dataclass
lazy from urllib.parse import unquote, unquote_plus

from forecasting.core.errors import InputError

REDACTED = "***"

_SCHEME = re.compile(r"([a-z][\w+.-]+)://", re.IGNORECASE)  # One letter would be a Windows drive.
_SERVER_URL = re.compile(
    r"(?:(?P<userinfo>[^@/?]*)@)?"
    r"(?P<location>(?:(?:[\w.%-]*|\[[\w:.%]+\])(?::\d+)?,?)(?:/[^@?;=:]*)?)"
    r"(?:\?(?P<parameters>[^@]*))?"
)
_FILE_URL = re.compile(r"(?P<userinfo>)(?P<location>/[^?]*)(?:\?(?P<parameters>.*))?")
_SECRET_NAME = re.compile(r"(?:pass|pwd|secret|token|key|user|uid)\w*=", re.IGNORECASE)


@dataclass(frozen=True, repr=False)
class DatabaseUrl:
    """A URL that prints without its user, password and parameters.

    Attributes:
        secret: The whole URL, which only a driver may receive.
        scheme: Such as `sqlite` or `mssql+pyodbc`.
        location: The host, port and database, or the path.
        credentials: The parts of `secret` to remove from a driver's messages.
    """

    secret: str
    scheme: str
    location: str
    credentials: frozenset[str]

    def __repr__(self) -> str:
        return f"{self.scheme}://{self.location}"

    @property
    def is_postgresql(self) -> bool:
        """Whether this is a PostgreSQL URL that names no driver."""
        return self.scheme in ("postgresql", "postgres")

    def redact_text(self, text: str) -> str:
        """Return `text` without the URL's credentials."""
        text = text.replace(self.secret, str(self))
        for credential in sorted(self.credentials, key=len, reverse=True):
            text = re.sub(rf"(?<![^\W_]){re.escape(credential)}(?![^\W_])", REDACTED, text)
        return text


def parse_database_url(value: object) -> DatabaseUrl | None:
    """Return `value` as a database URL; None unless it is text that starts like `scheme://`.

    Raises:
        InputError: The URL is malformed, so that its credentials cannot be told from the rest.
    """
    if isinstance(value, DatabaseUrl):
        return value
    if not (isinstance(value, str) and (scheme := _SCHEME.match(value))):
        return None
    rest, is_file = value[scheme.end() :], scheme[1].startswith(("sqlite", "duckdb"))
    match = (is_file and _FILE_URL.fullmatch(rest)) or _SERVER_URL.fullmatch(rest)
    if not match:
        raise InputError(
            f"The {scheme[1]} URL is not of the form {scheme[0]}user:password@host:port/database. "
            "Percent-encode special characters in a password: @ as %40, / as %2F and ? as %3F."
        )
    parts = (match["userinfo"] or "").split(":", 1)
    for parameter in (match["parameters"] or "").split("&"):
        if "=" not in parameter:  # The rest of a password with an unescaped `&`.
            parts.append(parameter)
        # A value may itself be an ODBC connection string, whose items end at a semicolon.
        for text in (parameter, unquote_plus(parameter)):
            for name in _SECRET_NAME.finditer(text):
                parts += [text[name.end() :], text[name.end() :].partition(";")[0]]
    spellings = {*(part, unquote(part), unquote_plus(part), part.strip("{}")) for part in parts}
    return DatabaseUrl(value, scheme[1], match["location"], frozenset(spellings - {""}))
