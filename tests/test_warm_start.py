import numpy as np
import pytest
import torch
from conftest import cli
from sklearn.linear_model import Ridge as PlainRidge
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from workload import TINY, save_random_qwen3

from effort_router.core.config.recipes import load_config
from effort_router.core.config.training import RouterConfig
from effort_router.core.records import Objective
from effort_router.data_pipeline.sft_rows import Example
from effort_router.envs.loading import load_suite
from effort_router.routers.engine.pooling import Pooling
from effort_router.routers.engine.rows import Branch, Mark, Row
from effort_router.routers.learned import ridge
from effort_router.routers.learned.ridge import Ridge
from effort_router.routers.learned.weights import keep_layers, load_base
from effort_router.training.features import frozen_states
from effort_router.training.readout import label_readout, utility_readout
from effort_router.training.sft import untrained_routing


def test_ridge_and_its_held_out_fits_are_scikit_learns(monkeypatch):
    monkeypatch.setattr(ridge, "PENALTIES", np.array([30.0]))
    rng = np.random.default_rng(0)
    features, folds = rng.normal(size=(90, 5)) * [1, 10, 0.1, 1, 1] + 3, np.arange(90) // 9
    targets = features @ rng.normal(size=(5, 2)) + rng.normal(size=(90, 2))
    fit, spread = Ridge(features, folds, 10).fit(targets), features.std(0) + 1e-3 * features.std(0).mean()
    for fold in (3, 10):
        plain = PlainRidge(30).fit(features[folds != fold] / spread, targets[folds != fold])
        np.testing.assert_allclose(fit.weights[fold], plain.coef_ / spread)
        np.testing.assert_allclose(fit.weights[fold] @ features.mean(0) + fit.offsets[fold], targets.mean(0))
    np.testing.assert_allclose(fit.held_out[folds == 3], features[folds == 3] @ fit.weights[3].T + fit.offsets[3])


@pytest.mark.parametrize("used", [[1], [0, 2], [0, 1, 2]])
def test_the_label_start_predicts_labels_even_where_a_level_is_never_one(used):
    rng = np.random.default_rng(0)
    labels = rng.choice(used, 200)
    features = np.eye(3)[labels] + rng.normal(0, 0.1, (200, 3))
    row = Row((1,), (Mark(1),))
    fit = label_readout(
        features,
        [Example(str(at), row, np.eye(3)[[x]], None, None) for at, x in enumerate(labels)],
        np.arange(200) % 10,
    )
    assert ((features @ fit.weights[-1].T + fit.offsets[-1]).argmax(1) == labels).all()


@pytest.mark.parametrize(("informative", "gain"), [(True, 0.15), (False, 0)])
def test_reading_on_is_worth_what_it_gains_out_of_sample(base, informative, gain):
    """Half the steps need the dear level, which costs 0.3. Blind, always-dear earns 0.7; knowing, 0.85."""
    config = load_config("demo", [f"router.base={base}", "router.layers=1", "backbone.levels=[low,high]"])
    objective = Objective(1, 1, [0, 0.3], 1, "high")
    routing = untrained_routing(config, load_suite(config), load_base(config.router, 2)[0], objective)
    rng, row = np.random.default_rng(0), Row((1,), (Mark(1), Mark(1, Branch.reading_on((2,)))))
    easy = rng.integers(2, size=400)
    features = rng.normal(size=(400, 2, 100))  # enough noise to learn the training steps by heart
    features[:, 1, :5] += informative * 10 * (easy[:, None] - 0.5)
    features[:, 0, :5] = 0
    examples = [
        Example(str(at), row, np.array([[x, 1, 0, 0, np.nan]] * 2), np.array([[x, 0.7]] * 2), None)
        for at, x in enumerate(easy)
    ]
    _, gains = utility_readout(features.reshape(800, -1), examples, np.arange(800) // 2 % 10, routing)
    assert np.isnan(gains[1::2]).all() and gains[::2].mean() == pytest.approx(gain, abs=0.04)


@torch.no_grad()
def test_the_pooling_layer_is_a_mean_and_survives_in_a_plain_checkpoint(base, tmp_path):
    model, _ = load_base(RouterConfig(base=str(base), pooling=True), 2)
    rng = np.random.default_rng(0)
    rows = [Row(tuple(rng.integers(500, size=size).tolist()), (Mark(size),)) for size in range(3, 60)]
    states, means = frozen_states(model, rows, [1, 2], pooling=True, tokens=100, bfloat16=False)[:, 0].unbind(1)
    pooling = Pooling.fit(model.lm, states, means)
    features = model.lm.model.norm(pooling(states, means))
    keep_layers(model, 1)
    pooling.append_to(model.lm)
    model.plain().save_pretrained(tmp_path)
    plain = AutoModelForCausalLM.from_pretrained(tmp_path, attn_implementation="eager").model
    for row, feature in list(zip(rows, features, strict=True))[::10]:
        output = plain(torch.tensor([row.trunk]), output_attentions=True)
        np.testing.assert_allclose(output.last_hidden_state[0, -1], feature, atol=1e-3)
        np.testing.assert_allclose(output.attentions[-1][0, :, -1], 1 / len(row.trunk), atol=1e-6)
    assert len(plain.layers) == 2 and plain.layers[-1].self_attn.o_proj.weight.any()


@pytest.mark.parametrize(("telling", "chosen", "read"), [(2, 2, [2, 4]), (4, 4, [2, 4, 8]), (8, 2, [2, 4])])
def test_more_layers_are_read_and_kept_only_for_a_clear_gain(
    recorded_file, tmp_path, monkeypatch, telling, chosen, read
):
    """From `telling` layers on, the states show which tasks are hard."""
    save_random_qwen3(tmp_path / "deep", TINY | {"num_hidden_layers": 8})
    lamp, asked = AutoTokenizer.from_pretrained(tmp_path / "deep").encode(" lamp")[-1], []

    def states(model, rows, depths, *_):
        asked.extend(depths)
        hard = torch.tensor([float(lamp in row.trunk) for row in rows])[:, None, None, None]
        noise = torch.randn(len(rows), len(depths), 1, 64, generator=torch.Generator().manual_seed(0))
        return noise + 3 * hard * (torch.tensor(depths) >= telling)[:, None, None]

    monkeypatch.setattr("effort_router.training.warm_start.frozen_states", states)
    arguments = [
        "recorded",
        f"env.path={recorded_file}",
        f"run_dir={tmp_path / 'run'}",
        f"router.base={tmp_path / 'deep'}",
    ]
    for stage in ("collect", "label", "rationales", "sft"):
        cli(stage, *arguments, "router.pooling=false")
    assert (AutoConfig.from_pretrained(tmp_path / "run/sft").num_hidden_layers, asked) == (chosen, read)
