"""The units of measurement that stay with their number."""

import functools
import re

# Symbols that follow a number in any language. `Language.units` has more.
_UNITS = """
    ng µg μg ug mcg mg g kg t Kg  nm µm μm mm cm dm m km Km
    ha  µl μl ml cl dl l hl mL dL L cc
    ns µs μs ms s min h d  bit kbit Mbit Gbit bps kbps Kbps Mbps Gbps kB KB MB GB TB PB Kb Mb Gb
    KiB MiB GiB TiB  Hz kHz MHz GHz rpm bpm fps dpi ppi px pt dB  mV V kV mA Ah mAh mW W kW MW GW
    w v k Wh kWh MWh GWh TWh hp Ω kΩ  J kJ MJ cal kcal eV  kN Nm Pa hPa kPa MPa mbar psi mmHg
    bar atm  mol mmol µmol μmol mM µM μM nM mEq IU U ppm ppb mSv Sv Gy Bq lm lx  A N
    °C °F ° ℃ ℉ C F K ‰  € £ ¥ EUR USD GBP CHF JPY
"""
CURRENCY = r"[$€£¥₹]|\b(?:EUR|USD|GBP|CHF|JPY|Rs\.?)"  # a pattern for what stands before a number


@functools.cache
def unit_pattern(more: str) -> re.Pattern[str]:
    """Matches right after a number. A symbol of several letters may be all in one case."""
    listed = f"{_UNITS} {more}".split()
    cased = {case(x) for x in listed if len(x) > 1 for case in (str.lower, str.upper)}
    symbols = "|".join(map(re.escape, sorted({*listed, *cased}, key=lambda x: (-len(x), x))))
    space = r"(?:(?:[ \u00a0\u2009\u202f]|&nbsp;)++)"
    return re.compile(
        rf"""{space}?(?i:[ap]\.[ ]?m\b\.?) | (?i:(?<=\d[ap])\.m\b\.?)
          | {space}%(?![\w%(@\#*+-]|\.\d)
          | (?:{space}|[/-])? (?:(?:fl|sq)\.?{space})? (?:{symbols}) [23²³]? (?:/[^\W_]++)*+
            (?![^\W_]|['\u2019.]\w|(?<=\W\w)-\w) (?:\.(?=[ ][a-z]))?""",
        re.VERBOSE,
    )
