import contextlib
import json
from pathlib import Path

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from arena import UsageError
from arena.workspace import definition, solution, yamlfile

ROOT = Path(__file__).parent.parent
CLEAN = (ROOT / "definitions/top_p_sampling.yaml").read_text()


def load(folder, text):
    file = folder / "sample.yaml"
    file.write_bytes(text if isinstance(text, bytes) else text.encode())
    return replace(definition.load(file, {}), file="")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("0.001", "1e-3"),
        CLEAN.replace("vocab_size: 128256", 'vocab_size: "128256"'),
        CLEAN.replace("vocab_size: 128256", "vocab_size: 128_256"),
        CLEAN.replace("float32[", "Float32 ["),
        f"---\n{CLEAN}...\n",
    ],
    ids=range(8),
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(tmp_path, text):
    assert load(tmp_path, text) == load(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "summary: again\n", "duplicate key 'summary'"),
        (CLEAN.replace("timed:", "timd:"), "the nearest is 'timed'"),
        (CLEAN.replace("rows: flat", "rows: off"), "rows: 'off' could be a flag or a word"),
        (CLEAN.replace("int64[", "int46["), "outputs.samples: unknown dtype"),
        (CLEAN.replace("int64[batch_size", "int64[batch"), "the nearest is 'batch_size'"),
        (CLEAN.replace("128256", "1.5"), "axes.vocab_size: expected a whole number"),
        (CLEAN.replace("  probs:", "\tprobs:"), r"in '\tprobs:"),
        (("summary: café\n" + CLEAN.partition("\n")[2]).encode("latin-1"), "not UTF-8"),
        ("summary: !!python/object/apply:os.getcwd []", "tags"),
        ("", "key: value"),
        (CLEAN + "#" * (256 << 10), "limit of 256 KiB"),
        ("a: " + "[" * 20 + "]" * 20, "nested deeper"),
        ("a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(9)), "100000 values"),
        (CLEAN + "".join(f"  w{n}: {{batch_size: 1}}\n" for n in range(1000)), "limit of 1000"),
        (CLEAN.replace("batch_size: 256", "batch_size: 99999999999"), "past the limit"),
    ],
    ids=range(15),
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, text, message):
    with pytest.raises(UsageError, match=r"sample\.yaml") as caught:
        load(tmp_path, text)
    assert message in str(caught.value)


def test_a_manifest_keeps_its_text(tmp_path):
    text = "\ufeffproblem: toy\r\nauthor: Zoë\r\ndescription: no\r\ndevices: CUDA\r\nrequires: [triton]\r\n"
    (tmp_path / "solution.yaml").write_bytes(text.encode())
    found = solution.load(tmp_path)
    assert (found.author, found.description, found.devices) == ("Zoë", "no", ("cuda",))


WORDS = st.text(st.characters(codec="utf-8"), min_size=1).filter(lambda word: word != "<<")


@given(st.recursive(WORDS, lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner), max_leaves=8))
def test_text_survives_a_round_trip(value):
    assert yamlfile.parse(yaml.safe_dump(value, default_style='"').encode()) == value


@given(
    start=st.integers(0, len(CLEAN)), length=st.integers(0, 30), filler=st.text(" \n:-[]{},&*!|>'\"#0eV.", max_size=6)
)
def test_a_damaged_definition_loads_or_is_refused_cleanly(tmp_path_factory, start, length, filler):
    with contextlib.suppress(UsageError):
        assert load(tmp_path_factory.getbasetemp(), CLEAN[:start] + filler + CLEAN[start + length :]).workloads


@pytest.mark.parametrize(
    ("name", "struct", "pattern"),
    [
        ("definition", definition.Definition, "definitions/*.yaml"),
        ("solution", solution.Manifest, "solutions/*/*.yaml"),
    ],
)
def test_the_published_schemas_fit_the_loader(name, struct, pattern):
    schema = json.loads((ROOT / f"docs/{name}.schema.json").read_text())
    assert tuple(schema["properties"]) == struct.__struct_fields__
    validator = jsonschema.Draft7Validator(schema)
    for file in ROOT.glob(pattern):
        document = yaml.safe_load(file.read_text())
        validator.validate(document)
        assert not validator.is_valid(document | {"unknown": 1})
