"""The base classes of settings and stored records, and the settings that all machines have."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Fraction = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    """The base class of a group of settings: a frozen pydantic model that rejects unknown names.

    Declare each setting as a field with a default. Users override it with `--set` or a keyword of `train`,
    and a run records its value in `config.json`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class MachineSettings(Settings):
    """The settings of the controller, which every machine has. A machine adds its own in a subclass.

    Attributes:
        controller: The type of network: "feedforward", "gated" or "lstm".
        width: The number of units in each layer.
        depth: The number of layers.
        state_size: The number of recurrent units of the "gated" controller.

    Examples:
        >>> class StackSettings(dncm.MachineSettings):
        ...     stacks: int = 1
        >>> StackSettings(width=20).stacks
        1
    """

    controller: str = "gated"
    width: int = Field(default=50, ge=1, le=4096)
    depth: int = Field(default=2, ge=1, le=16)
    state_size: int = Field(default=8, ge=1, le=4096)


class Record(BaseModel):
    """The base class of data that is stored as JSON. Its field names are part of the file format."""

    model_config = ConfigDict(frozen=True)
