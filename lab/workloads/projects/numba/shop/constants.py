import collections
import enum

import numpy

Rates = collections.namedtuple("Rates", ["tax"])

RATE = 102  # module_constant
IMPORTED = 103  # imported_constant
TABLE = numpy.arange(4) + 104  # array
RATES = Rates(105)  # record
DEFAULT = 106  # default


class Tier(enum.IntEnum):
    GOLD = 107  # member
