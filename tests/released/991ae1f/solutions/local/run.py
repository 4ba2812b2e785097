import json
from pathlib import Path

DIMENSION = json.loads((Path(__file__).parent / "used.json").read_text())


def run(x):
    return x.softmax(DIMENSION)
