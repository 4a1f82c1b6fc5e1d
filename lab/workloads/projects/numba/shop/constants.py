import collections
import enum
import os

import numpy

Rates = collections.namedtuple("Rates", ["tax"])

RATE = 102  # module_constant
IMPORTED = 103  # imported_constant
TABLE = numpy.arange(4) + 104  # array
RATES = Rates(105)  # record
DEFAULT = 106  # default
FROM_A_FILE = int(numpy.loadtxt("rate.txt"))
FROM_A_VARIABLE = int(os.environ["SHOP_RATE"])


class Tier(enum.IntEnum):
    GOLD = 107  # member
