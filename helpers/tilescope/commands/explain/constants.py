"""Holds the numbers that steer the search and the ranking. After changing one, run `make explain`."""


class Prior:
    """Says how likely a mutant is to be the fix. Likelier ones run first, and rank first among those that pass."""

    REMOTE = 0.05
    RARE = 0.2
    PLAUSIBLE = 0.35
    COMMON = 0.5
    LIKELY = 0.7
    FIRST = 0.9  # for probes, copies that must make no difference, and an option that is not passed on

    SIMILAR_NAME = 0.55  # added at most, for a name that looks like the one that it replaces
    UNUSED_NAME = 0.4  # added for a variable that the kernel never reads
    IN_A_BRANCH = 1.05  # a factor for a scale on one branch's result, which leaves the other branches as they are
    INDIRECT = 0.85  # a factor for a mutant on the host, or in several places at once
    FAR_FETCHED = 0.5  # a factor for the less usual form of a slip


class Seconds:
    """Bounds the search in time."""

    PER_CORE = 36.0  # of CPU time
    WITH_PROOF = 10.0  # in place of that where `check` has the cause already, and only a patch is wanted
    LEAST = 15.0  # of CPU time, which even a very busy machine is given
    LAST_ROUND = 48.0  # from the start; with the confirmation of a patch, that stays under a minute
    AFTER_A_SLOW_START = 30.0  # that the search gets, where the first runs took most of that
    PER_EXPERIMENT = 0.04  # roughly what compiling a mutant adds to a run
    PER_CRASH = 3.0  # what a run is charged if its worker dies
    PER_PAIRING = 14.0  # of CPU time, before each further mutant is combined with the others


class Rounds:
    """Sizes the rounds of the search. Choosing a round at a time makes the result independent of which ends first."""

    SIZE = 16
    AFTER_A_FIX = 2  # that look for a likelier one
    IN_DOUBT = 14  # further ones, times how far the fix's prior is below LIKELY
    LEAST_WITH_PROOF = 150  # runs of a slow script that the shorter budget is stretched to hold
    OPENING_PARTS = 6  # each kind of opening experiment may take one part in this many of the budget


class Priority:
    """Holds the factors by which earlier results move a waiting mutant up or down."""

    PROMISING = 3.0  # a factor that was solved for, or a pair of mutants that each helped
    AT_A_FINDING = 3.0  # a statement that one of `check`'s findings names
    NEAR_A_FINDING = 1.5  # elsewhere in the function of such a statement
    AT_A_CLUE = 1.0  # added, times the clue's weight, for a load that it names and for what leads to its address
    PAIR = 0.5  # any other pair
    PRECISION_IF_ROUNDING = 2.0
    PRECISION_OTHERWISE = 0.35
    HALVED_AFTER = 40  # experiments on one line


class Threshold:
    """Says how large a share, from 0 to 1, must be to count."""

    SOME = 0.05
    HELPS = 0.12  # of the wrong digits
    CLEAR = 0.3
    NEARLY_ALL = 0.9
    ROUNDING = 0.1  # an error below this share of the values may be rounding


class Noise:
    """Separates what an experiment really did to the elements from chance and rounding."""

    ELEMENTS = 16  # fewer show no pattern
    RIGHT_SHARE = 0.15  # with fewer right elements, it says little that only the wrong ones moved
    NEARER = 30  # the factor by which an error must fall to be no chance
    COINCIDENCE = 500  # a match that chance gives more often than once in this many is no clue
    FLOOR = 1e-7  # the least tolerance, as a share of the values
    CEILING = 0.3  # the share of the values above which one error is as bad as another


class Evidence:
    """Scores each kind of evidence against a line. One that is measured as a share is multiplied by that share."""

    PROVED = 10.0
    FIX = 3.0  # plus the mutant's prior
    CONSEQUENCE = 2.9  # a proved error that a fix elsewhere removes
    DEPARTS = 2.5  # the model's line behind a generated kernel that differs from eager
    OTHER_END = 2.0
    ONE_SHAPE = 1.9  # an edit that passes, but not on another shape
    ROUNDING = 1.8
    GAIN = 1.6
    WARNING = 1.2
    HEALS = 1.2
    MOVES = 0.7  # a line moves just the wrong elements, or moves the result along the error
    ALSO_FITS = 0.1  # decides between lines that move the same elements
    IN_COMMON = 1.0  # the load of an input that is unusual just where the result is wrong
    ONE_READ = 1.0  # the load that takes one element of many
    UNREAD = 0.4

    LEAST = 0.2  # that a suspect needs


SUSPECTS = 3
CLUES = 4  # that are shown
SHAPES = 4  # sizes of the script that are changed, to try an edit again
LAUNCHES = 3  # of each kernel, whose arguments the rules look at
PROBE = 1.25  # the factor that shows which outputs a line reaches, and how they move with it
