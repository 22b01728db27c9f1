"""The layered graph layout of a circuit, as in the paper's Figure 3, for both figures and pages.

Coordinates are in columns (x) and rows (y).
"""

from typing import NamedTuple

from dncm.machines.nram.circuit import UNWIRED, Circuit, CircuitLayout

BOX_HALF_WIDTH = 0.27
_REGISTER_COLOR = "#d5e8f7"
_MODULE_COLOR = "#f2f2f2"
_MEMORY_ACCESS_COLOR = "#ffd9a0"
_ARGUMENT_EDGE_COLOR = "#333333"
_UPDATE_EDGE_COLOR = "#d62728"


class Box(NamedTuple):
    """A register or a module, centred at (`x`, `y`)."""

    label: str
    x: float
    y: float
    color: str


class Edge(NamedTuple):
    """A wire. Its `points` form a chain of cubic Bézier curves, and its `label` is "a", "b" or ""."""

    points: list[tuple[float, float]]
    label: str
    color: str


class Diagram(NamedTuple):
    """A circuit's shapes. `width` is the index of the last column, and `height` the number of rows."""

    boxes: list[Box]
    edges: list[Edge]
    width: int
    height: int


def build_circuit_diagram(layout: CircuitLayout, circuit: Circuit) -> Diagram:
    """Lay out `circuit` from left to right: the registers, the live modules, the updated registers."""
    inputs = _find_node_inputs(layout, circuit)
    columns = dict.fromkeys(layout.register_names, 0)
    for name in layout.argument_wires:
        if name in inputs:
            columns[name] = 1 + max((columns[source] for source in inputs[name]), default=0)
    width = max(columns.values()) + 1
    columns |= {f"{name}'": width for name in layout.register_names if f"{name}'" in inputs}
    rows, height = _assign_rows(inputs, columns, width)

    def route_edge(source: str, target: str, port: int) -> Edge:
        port_offset = 0 if len(inputs[target]) == 1 else 0.36 * port - 0.18
        points = [(columns[source] + BOX_HALF_WIDTH, rows[source, columns[source]])]
        for x in range(columns[source] + 1, columns[target] + 1):
            y = rows[target, x] + port_offset if x == columns[target] else rows[source, x]
            points += [(x - 0.5, points[-1][1]), (x - 0.5, y), (x - BOX_HALF_WIDTH, y)]
            if x != columns[target]:
                points += [(x, y), (x, y), (x + BOX_HALF_WIDTH, y)]
        color = _UPDATE_EDGE_COLOR if columns[target] == width else _ARGUMENT_EDGE_COLOR
        return Edge(points, "ab"[port] if port_offset else "", color)

    colors = dict.fromkeys(layout.argument_wires, _MODULE_COLOR)
    colors["READ"] = colors["WRITE"] = _MEMORY_ACCESS_COLOR
    boxes = [Box(name, x, rows[name, x], colors.get(name, _REGISTER_COLOR)) for name, x in columns.items()]
    edges = [
        route_edge(source, target, port) for target in inputs for port, source in enumerate(inputs[target])
    ]
    return Diagram(boxes, edges, width, height)


def _find_node_inputs(layout: CircuitLayout, circuit: Circuit) -> dict[str, list[str]]:
    """Return the sources of each node that has an effect. The next value of r0 is the node "r0'"."""
    source_names = {
        wire: layout.sources[source] for wire, source in enumerate(circuit.sources) if source != UNWIRED
    }
    inputs = {
        f"{name}'": [source_names[wire]]
        for name, wire in zip(layout.register_names, layout.register_wires, strict=True)
        if source_names[wire] != name
    }
    arguments = {
        name: [source_names[wire] for wire in wires if wire in source_names]
        for name, wires in layout.argument_wires.items()
    }
    if arguments["WRITE"] != [*arguments["READ"], "READ"]:  # otherwise it writes back what was read
        inputs["WRITE"] = arguments["WRITE"]
    for name in reversed(arguments):
        if any(name in sources for sources in inputs.values()):
            inputs[name] = arguments[name]
    return inputs


def _assign_rows(
    inputs: dict[str, list[str]], columns: dict[str, int], width: int
) -> tuple[dict[tuple[str, int], float], int]:
    """Return the row of each node by name and column, and the number of rows.

    An edge that skips a column gets a dummy node there, under its source's name, so that it crosses no box.
    Sorting each column by barycenter reduces the edge crossings.
    """
    last_use_columns = {
        name: max((columns[target] for target in inputs if name in inputs[target]), default=0)
        for name in columns
    }
    layers = [
        [name for name in columns if columns[name] == x or columns[name] < x < last_use_columns[name]]
        for x in range(width + 1)
    ]
    height = max(map(len, layers))
    rows: dict[tuple[str, int], float] = {}

    def compute_barycenter(name: str, x: int) -> float:
        """Return the mean row of the node's predecessors, or `height` if it has none."""
        sources = inputs[name] if 0 < x == columns[name] else [name]
        return sum(rows[source, x - 1] for source in sources) / len(sources) if x and sources else height

    for x, names in enumerate(layers):
        barycenters = {name: compute_barycenter(name, x) for name in names}
        for index, name in enumerate(sorted(names, key=barycenters.__getitem__)):
            rows[name, x] = index + (height - len(names)) / 2
    return rows, height
