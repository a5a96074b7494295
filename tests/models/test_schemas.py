"""Every architecture runs, forward and backward, whatever features a project has."""

from dataclasses import replace

import pytest
import torch

from rankline.models.architecture import Output
from rankline.models.architectures.catalog import ARCHITECTURES, architecture_class, check_model
from rankline.models.config import ModelConfig
from rankline.models.padding import padded
from tests.models.synthetic import make_spec
from tests.models.untrained import untrained

NOTHING = {"user": [], "item": [], "context": [], "history": [], "cross": [], "item_stats": []}
WIDE = {
    "categorical": [f"c{n}" for n in range(120)],
    "numeric": [f"n{n}" for n in range(80)],
    "clock": False,
}
SCHEMAS = {
    "everything": {},
    "no user": {"user": []},
    "no history": {"history": []},
    "no numbers": NOTHING | {"user": {}, "item": {}, "history": {}},
    "one item field": NOTHING | {"item": {}},
    "one user field": NOTHING | {"user": {}},
    "one number": NOTHING | {"context": {"numeric": ["x"], "clock": False}},
    "one vector": NOTHING | {"user": {"categorical": [], "vectors": {"taste": 5}}},
    "history alone": NOTHING | {"history": {}, "user": {}},
    "200 fields": NOTHING | {"context": WIDE},
}
SPECS = {name: make_spec(**features) for name, features in SCHEMAS.items()}


def one_step(model, schema, bf16):
    none = {} if SPECS[schema].layout.history else {"long": (0, 0), "realtime": (0, 0)}
    inputs = model.inputs(model.samples(5, **none))
    embedded = {name: each.float().requires_grad_() for name, each in inputs.embedded.items()}
    dense = {
        name: getattr(inputs, name).float().requires_grad_()
        for name in ("user_dense", "candidate_dense")
    }
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        output = model.architecture.float().train()(replace(inputs, embedded=embedded, **dense))
    logits = output.logits if isinstance(output, Output) else output
    assert logits.shape == (len(inputs.sample), 2) and logits.dtype == torch.float32
    logits.sum().backward()
    assert all(p.grad is None or p.grad.isfinite().all() for p in model.architecture.parameters())
    return embedded | dense


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_works_on_any_schema(name):
    for schema, spec in SPECS.items():
        one_step(untrained(name, spec), schema, bf16=False)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_every_input_gets_a_gradient_in_bf16(name):
    for key, given in one_step(untrained(name), "everything", bf16=True).items():
        if given.numel():
            assert (given.grad.abs().sum(0).reshape(given.shape[1], -1).sum(1) > 0).all(), key


@pytest.mark.parametrize(
    "options",
    [
        {"sequence": "sim"},
        {"sequence": "mean"},
        {"hcnet": {"orders": [2, 4], "restore": "attentive", "max_sets": 16}},
        {"numeric": "dense", "first_order": True},
    ],
    ids=str,
)
def test_the_flat_options_work_on_any_schema(options):
    for schema, spec in SPECS.items():
        one_step(untrained("dnn", spec, **options), schema, bf16=schema == "everything")


def test_every_size_of_every_model_is_valid():
    for name in ARCHITECTURES:
        sizes = architecture_class(name).sizes
        assert {"tiny", "small", "medium", "large"} <= sizes.keys()
        options = [check_model(ModelConfig(name=name, size=size)) for size in sizes]
        assert len({each.fingerprint() for each in options}) == len(sizes)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_padding_to_round_shapes_changes_no_logit_or_gradient(name):
    model = untrained(name)
    inputs, parameters = model.inputs(model.samples(7)), list(model.architecture.parameters())
    longer = padded(model.architecture, inputs)
    assert len(longer.sample) % 32 == len(longer.history_visible) % 32 == len(longer.long) % 16 == 0
    results = []
    for batch in (inputs, longer):
        logits = model.architecture(batch)[: len(inputs.sample)]
        results.append((logits, torch.autograd.grad(logits.square().sum(), parameters)))
    torch.testing.assert_close(*results)
