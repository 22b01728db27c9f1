"""Write catalogue.json, from which `dncm tasks` lists the built-in tasks. `make reference` runs this."""

import json

from dncm.catalogue import CATALOGUE
from dncm.registry import describe_tasks

if __name__ == "__main__":
    CATALOGUE.write_text("[\n" + ",\n".join(map(json.dumps, describe_tasks())) + "\n]\n", encoding="utf-8")
