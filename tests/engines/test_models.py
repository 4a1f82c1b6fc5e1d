import json
import shlex

from warmstart.engines import hub, recognise
from warmstart.engines.command import Model
from warmstart.engines.hub_download import wanted


def models(options):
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
    small = ["config.json", "tokenizer.model", "1_Pooling/config.json"]
    files = [*small, "model.safetensors", "pytorch_model.bin", "onnx/config.json", ".gitattributes"]

    assert wanted(files, weights=True) == [*small, "model.safetensors"]
    assert wanted(files, weights=False) == small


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
