"""The user code of the runs and sweeps in this directory. An edit would change its digests."""

import dncm
from dncm.machines.baselines.dngpu import DNGPU


class NamedNTM(dncm.NTM):
    name = "named-ntm"

    class Settings(dncm.NTM.Settings):
        tag: int = 0


class UnnamedNTM(dncm.NTM):
    pass


class NamedDNGPU(DNGPU):
    name = "named-dngpu"
