"""The parsing of column headers, and the names and units that identify a column's role."""

import re
import unicodedata
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import lru_cache

from forecasting.core.covariates import CovariateSpec

ENERGY_UNITS = frozenset({"wh", "kwh", "mwh", "gwh", "kvah", "mvah"})
POWER_UNITS = frozenset({"w", "kw", "mw", "gw", "kva", "mva"})
LOAD_UNITS = ENERGY_UNITS | POWER_UNITS
AMPERE_NAMES = frozenset({"a", "amp", "amps", "ampere", "amperes"})
REACTIVE_UNITS = frozenset({"kvar", "mvar", "kvarh", "mvarh"})
HEADER_UNITS = LOAD_UNITS | REACTIVE_UNITS | {"kv", "amps", "utc", "gmt"}

# Names are compared with `ColumnHeader.name`. The first in each tuple is the canonical one.
FEEDER_NAMES = (
    "feeder", "feederid", "feedername", "substation", "substationname", "zonesubstation", "circuit",
    "meter", "meterid", "mpan", "site", "siteid", "sitename", "zone", "zoneid", "uniqueid",
)  # fmt: skip
STATION_NAMES = ("station", "stationid", "stationname", "weatherstation")
METER_NAMES = ("meternumber", "mprn", "nmi", "esiid", "cups", "ean", "lclid", "tagname")
UNIT_NAMES = (
    "unit", "units", "uom", "unitofmeasure", "unitofmeasurement", "measurementunit", "engunits",
    "einheit", "eenheid",
)  # fmt: skip
CHANNEL_NAMES = (
    "channel", "channelname", "channeltype", "direction", "flow", "flowdirection", "readtype",
    "readingtype", "register", "suffix", "nmisuffix", "obis", "obiscode", "measurementquantity",
)  # fmt: skip
LOAD_NAMES = ("load", "demand", "netload", "netdemand", "consumption", "power", "activepower")
TIME_NAMES = (
    "time", "timestamp", "datetime", "date", "start", "starttime", "intervalstart", "periodstart",
    "from",
)  # fmt: skip
HOUR_NAMES = (
    "hour", "hourending", "he", "hr", "hourbeginning", "hourofday", "deliveryhour", "oprhr",
    "hrend", "hora", "ora", "heure", "stunde",
)  # fmt: skip
PERIOD_NAMES = (
    "period", "settlementperiod", "tradingperiod", "periodid", "periodnumber", "sp", "tp",
    "interval", "tradinginterval", "deliveryinterval", "intervalnumber", "halfhour", "hh",
    "quarterhour", "slot", "ptu", "isp", "periodo",
)  # fmt: skip
ZONE_NAMES = ("timezone", "tz", "timezonename", "timezoneid", "tzname", "utcoffset", "tzoffset")
DST_FLAG_NAMES = ("dst", "dstflag", "isdst", "daylightsaving", "repeatedhour", "repeatedhourflag")
ISSUE_TIME_NAMES = ("issuedat", "issued", "issuetime", "availableat")
METADATA_NAMES = (
    "", "id", "index", "row", "unnamed0", "year", "month", "week", "day", "weekday", "hour",
    "minute", "holiday", "flag", "quality", "status", "latitude", "longitude", "notes",
    "comment", "comments", "remarks", "duration", "cost", "serialnumber", "meterserialnumber",
    "accountnumber", "readingquality", "period", "settlementperiod", "tradingperiod", "interval",
    "hourending", *METER_NAMES, *UNIT_NAMES, *STATION_NAMES, *ISSUE_TIME_NAMES,
)  # fmt: skip

# Words are compared with `ColumnHeader.words` or `list_words`.
INTERVAL_START_WORDS = frozenset({"start", "starting", "begin", "beginning", "from", "von", "van"})
INTERVAL_END_WORDS = frozenset({
    "end", "ending", "ended", "to", "until", "he", "endtime", "enddate", "periodend", "intervalend",
    "hourending", "bis", "ende", "fin", "tot",
})  # fmt: skip
METEOROLOGICAL_WORDS = frozenset({
    "temperature", "temp", "wind", "irradiance", "humidity", "pressure", "rain", "precipitation",
    "cloud", "dew",
})  # fmt: skip
QUANTITY_WORDS = HEADER_UNITS | {
    "load", "demand", "consumption", "power", "energy", "generation", "import", "export", "value",
    "reading", "current", "volts", "voltage", "price", "forecast", "actual", "usage",
}  # fmt: skip
AUXILIARY_WORDS = frozenset({
    "amps", "current", "volts", "voltage", "kv", "frequency", "hz", "pf", "factor", "forecast",
    "price", "cost", "rate", "tariff", "limit", "capacity",
})  # fmt: skip
"""Words that mark a quantity which accompanies load, and is not load."""

MIN_ABBREVIATION_LENGTH = 3
MIN_SIMILARITY_RATIO = 0.7

_WORD = re.compile(r"[^\W_]+")
_BRACKETED = re.compile(r"\(.*?\)|\[.*?\]")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z]{2})(?=[A-Z])")
# An amount, a price or a battery's size. In `Meter 1 kWh`, the number is part of the name.
_AMOUNT_OR_RATE = re.compile(
    r"(\d[\d.,]{2}\s*|\b\d+|(?<![^\W_])per[\s_]+|(^|[\W\d])(p|ct?|[$£€]|(?-i:[A-Z]{3}))\s*/\s*)"
    r"[kmg]?(w|va)|^(?=.*\b(battery|bess|storage|capacity)\b).*\d\s*[kmg]wh",
    re.IGNORECASE,
)
_UNIT_SUFFIX = re.compile(r"(?<=[a-z]{2})(?=kWh?(?![a-z]))|(?<=[a-z]{3})(?=kwh(?![a-z]))")
_UNIT_SPELLINGS = tuple(
    (re.compile(rf"(?<![^\W\d_]){pattern}(?![^\W\d_])"), replacement)
    for pattern, replacement in (
        (r"(?:(k)ilo|(m)ega|(g)iga)?[ _-]?watts?[ _-]?hours?", r" \1\2\3wh"),
        (r"(?:(k)ilo|(m)ega|(g)iga)[ _-]?watts?", r"\1\2\3w"),
        (r"([kmg](?:w|var?))[ _.*\u00b7\u22c5-]?h(?:rs?|ours?)?", r" \1h "),
        (r"([kmg]?w)h\s*/\s*h", r"\1"),  # Energy per hour is power.
    )
)


@dataclass(frozen=True, kw_only=True)
class ColumnHeader:
    """A parsed header.

    Attributes:
        words: In lower case, without the unit or bracketed text.
        unit: The member of `HEADER_UNITS` that the header states, or "".
    """

    words: tuple[str, ...]
    unit: str

    @property
    def name(self) -> str:
        """The header without case, spaces, punctuation or unit."""
        return "".join(self.words)

    def is_similar_to(self, header: str) -> bool:
        """Return whether this may be `header` misspelled, abbreviated or with other words."""
        other = parse_header(header)
        words, other_words = set(self.words), set(other.words)
        return bool(words) and (
            words <= other_words
            or other_words <= words
            or (len(self.name) >= MIN_ABBREVIATION_LENGTH and other.name.startswith(self.name))
            or SequenceMatcher(None, self.name, other.name).ratio() >= MIN_SIMILARITY_RATIO
        )


@lru_cache(maxsize=4096)
def parse_header(header: str) -> ColumnHeader:
    """Parse `header`. `Net Load (kW)`, `net_load_kw` and `NetLoad [kW]` give the same result."""
    text = _fold_case(header)
    all_words = _WORD.findall(text)
    unit = next((word for word in reversed(all_words) if word in HEADER_UNITS), "")
    words = [word for word in _WORD.findall(_BRACKETED.sub(" ", text)) if word != unit]
    return ColumnHeader(words=tuple(words or all_words), unit=unit)


def find_ignored_words(header: str) -> list[str]:
    """Return the words that `parse_header` discards, such as `export` in `Limit (export kW)`."""
    parsed = parse_header(header)
    retained_words = (*parsed.words, parsed.unit)
    return [word for word in list_words(header) if word not in retained_words]


def list_words(text: str) -> list[str]:
    """Return all words of a header or a label in lower case, with units and bracketed text."""
    return _WORD.findall(_fold_case(text))


def find_label_unit(label: str) -> str:
    """Return the unit in free text such as `Import (kW)` or `Values in kWh`, or "".

    A unit of power must be in brackets, since `MW` may be a name. `1,000 kWh`, `EUR/MWh` and a
    label with both kW and kWh state no unit of the readings.
    """
    unit = parse_header(label).unit
    is_stated = unit in (ENERGY_UNITS - {"wh"}) | REACTIVE_UNITS or (
        unit in LOAD_UNITS and unit in list_words(" ".join(_BRACKETED.findall(label)))
    )
    if not is_stated or _AMOUNT_OR_RATE.search(label):
        return ""
    return "" if unit in ENERGY_UNITS and unit.removesuffix("h") in list_words(label) else unit


def list_covariate_names(spec: CovariateSpec) -> tuple[str, ...]:
    """Return the header names that denote the covariate `spec`, the canonical one first."""
    return parse_header(spec.name).name, *spec.aliases


def _fold_case(header: str) -> str:
    """Return `header` in lower case, with each spelling of a unit, such as `kW h`, as one word."""
    text = _CAMEL_CASE_BOUNDARY.sub(" ", _UNIT_SUFFIX.sub(" ", header))
    text = unicodedata.normalize("NFKC", text).casefold()
    for pattern, replacement in _UNIT_SPELLINGS:
        text = pattern.sub(replacement, text)
    return text
