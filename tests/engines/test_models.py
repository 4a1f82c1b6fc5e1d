import json
import shlex

import pytest
from msgspec.structs import replace

from warmstart.engines import hub, recognise
from warmstart.engines.command import Model
from warmstart.engines.hub_download import in_form, wanted
from warmstart.engines.models import as_recorded
from warmstart.snapshot.checkouts import Checkout


def models(options):
    return [replace(each, form="") for each in with_forms(options)]


def with_forms(options):
    return recognise(shlex.split(f"vllm serve {options}"), {"PATH": ""}).models


def test_the_tokenizer_draft_model_and_adapters_are_found(tmp_path):
    found = models(
        f"""org/big --revision v2 --tokenizer org/words -sc '{{"model": "org/small"}}'
        --lora-modules sql=org/sql local={tmp_path} '{{"name": "chat", "path": "org/chat"}}'"""
    )

    assert found == [
        Model("org/big", "v2"),
        Model("org/words", weights=False),
        *map(Model, ["org/small", "org/sql", "org/chat"]),
    ]


def test_what_is_not_on_the_hub_is_not_fetched(tmp_path):
    assert models(f"{tmp_path} -sc.model ngram") == models("s3://bucket/model") == []


def test_one_format_of_the_weights_is_downloaded():
    small = [".gitattributes", "config.json", "tokenizer.model", "1_Pooling/config.json"]
    files = [*small, "model.safetensors", "pytorch_model.bin", "onnx/config.json", "tf_model.h5"]

    assert wanted(files, weights=True) == [*small, "model.safetensors"]
    assert wanted(files, weights=False) == small


@pytest.mark.parametrize(
    ("needed", "others"),
    [
        ("pytorch_model.bin sparse_linear.pt", "onnx/model.onnx"),
        ("model.safetensors 2_Dense/pytorch_model.bin", "pytorch_model.bin rust_model.ot"),
        ("consolidated.safetensors model-1-of-1.safetensors", "consolidated.00.pt m.Q4_0.gguf"),
        ("unet/model.safetensors vae/model.bin", "unet/model.bin"),
        ("adapter_model.bin", "optimizer.pt training_args.bin checkpoint-9/adapter_model.bin"),
        ("config.json onnx/model.onnx", ""),
    ],
)
def test_each_part_of_a_model_is_downloaded_once(needed, others):
    assert wanted(f"{needed} {others}".split(), weights=True) == needed.split()


def test_weights_that_are_in_use_get_no_rival():
    files = ["config.json", "consolidated.safetensors", "model.safetensors", "head.pt"]
    assert wanted(files, weights=True, held=["model.safetensors"]) == ["config.json", "head.pt"]


@pytest.mark.parametrize(
    ("names", "is_whole"),
    [
        ("pytorch_model-00001-of-00002.bin", False),
        ("pytorch_model-00001-of-00002.bin head.safetensors", False),
        ("pytorch_model-00001-of-00002.bin pytorch_model-00002-of-00002.bin", True),
        ("pytorch_model-00001-of-00002.bin model.safetensors", True),
        ("model-00001-of-00002.safetensors pytorch_model.bin", False),
        ("pytorch_model.bin.index.json pytorch_model-00001-of-00001.bin", False),  # it is empty
        ("model_index.json vae/model.bin unet/config.json", False),
        ("model_index.json vae/model.bin unet/model.fp16-00001-of-00002.safetensors", False),
    ],
)
def test_a_part_of_the_weights_is_not_enough(tmp_path, names, is_whole):
    for name in names.split():
        path = tmp_path / "hub/models--org--big/snapshots/abc" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    assert hub.is_here(Model("org/big", "abc"), {"HF_HOME": str(tmp_path)}) == is_whole


def test_an_engine_gets_its_builders_files_for_the_revision_that_it_names():
    used = Checkout("org/big", "main", "a" * 40, ("config.json", "model.safetensors"))

    weights, rest = as_recorded(models("org/big --download-dir /weights"), [used])

    assert (weights.folder, weights.files) == ("/weights", ("model.safetensors",))
    assert (rest.commit, rest.files) == (used.commit, ("config.json",))
    assert as_recorded(models("org/big --revision v2"), [used]) == [Model("org/big", "v2")]
    only_words = replace(used, files=("tokenizer.json",))
    assert as_recorded(models("org/big"), [only_words]) == [Model("org/big", commit=used.commit)]


def test_a_model_is_here_only_with_all_its_shards(tmp_path):
    environ, repo = {"HF_HOME": str(tmp_path)}, tmp_path / "hub/models--org--big"
    assert not hub.is_here(Model("org/big", weights=False), environ)
    (folder := repo / "snapshots/abc").mkdir(parents=True)
    (repo / "refs").mkdir()
    (repo / "refs/main").write_text("abc")
    shards = {"a": "1.safetensors", "b": "2.safetensors"}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    (folder / "1.safetensors").touch()

    assert hub.is_here(Model("org/big", weights=False), environ)
    assert not hub.is_here(Model("org/big"), environ)
    (folder / "2.safetensors").touch()
    assert hub.is_here(Model("org/big"), environ)
    assert hub.is_here(Model("org/big", "abc"), environ)
    assert not hub.is_here(Model("org/big", "v2"), environ)


def test_a_diffusion_pipeline_has_its_weights_in_folders(tmp_path):
    files = ["model_index.json", "vae/config.json", "vae/weights.safetensors"]
    assert wanted([*files, "vae/weights.bin"], weights=True) == files

    folder = tmp_path / "hub/models--org--art/snapshots/abc"
    (folder / "vae").mkdir(parents=True)
    for name in files:
        assert not hub.is_here(Model("org/art", "abc"), {"HF_HOME": str(tmp_path)})
        (folder / name).touch()
    assert hub.is_here(Model("org/art", "abc"), {"HF_HOME": str(tmp_path)})


@pytest.mark.parametrize(
    ("options", "form"), [("", "consolidated"), ("--load-format safetensors", "model")]
)
def test_of_a_model_in_two_forms_only_the_one_that_vllm_loads_is_downloaded(options, form):
    files = {
        "consolidated": ["consolidated.safetensors"],
        "model": ["model-1-of-1.safetensors", "model.safetensors.index.json"],
    }
    [model] = with_forms(f"org/m {options}")
    both = ["params.json", *files["consolidated"], *files["model"]]

    assert in_form(both, model.form) == ["params.json", *files[form]]
    assert [in_form(alone, model.form) for alone in files.values()] == [*files.values()]
