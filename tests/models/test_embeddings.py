from dataclasses import replace

import numpy as np
import pytest
import torch

from rankline.features.errors import UsageError
from rankline.features.ids import MISSING, hash_id
from rankline.models.architecture import Lookup
from rankline.models.embeddings import table as table_module
from rankline.models.embeddings.directory import Directory
from rankline.models.embeddings.frozen import FrozenTables
from rankline.models.embeddings.index import deduplicate, owner_of
from rankline.models.embeddings.keys import KeySpace, key_spaces
from rankline.models.embeddings.sharded import ShardedTables
from rankline.models.embeddings.table import Table
from rankline.models.encoder import Encoder
from rankline.models.training.config import EmbeddingsConfig
from rankline.models.workers import Workers
from tests.models.synthetic import make_samples, make_spec

ALONE = Workers()
LAYOUT = make_spec().layout
SAMPLES = make_samples(LAYOUT, 30)
ENCODER = Encoder.fit(LAYOUT, SAMPLES)
LOOKUPS = {
    "user": Lookup("user", ("likes", "user_id", "age"), 5),
    "history": Lookup("history", ("item_id", "history_age"), 5),
    "item": Lookup("candidate", ("item_id", "genres", "price"), 5),
    "other table": Lookup("candidate", ("item_id",), 5, table="other"),
    "narrow": Lookup("candidate", ("item_id",), 1),
    "own": Lookup("candidate", (), 5, "codes", lambda values: values.candidate_CF[:, :2] % 7),
    "nothing": Lookup("user", (), 3),
}
SPACE = KeySpace(ENCODER.schema, {"item": Lookup("candidate", ("item_id",), 4)}, 4)


def keys_of(ids):
    return SPACE.keys_of(0, np.array(ids, np.int64))


def new_table(capacity=10_000, seed=0, **config):
    return Table(SPACE, capacity, EmbeddingsConfig(**config), seed, ALONE)


def step(table, ids, number, gradient=1.0):
    """Returns the vectors that the step read."""
    visit = table.visit(keys_of(ids), number, counted=True)
    vectors = table.read(visit)
    table.update(visit, vectors, torch.full_like(vectors, gradient), rate=0.1)
    return vectors


def held(table, ids):
    return [
        n for n, row in zip(ids, table.directory.index.rows(keys_of(ids)), strict=True) if row >= 0
    ]


def stored(table, ids):
    return table.saved().read(table.directory.index.rows(keys_of(ids)))[0]


@pytest.mark.parametrize("seed", range(4))
def test_deduplicating_keeps_every_key_once(seed):
    keys = np.random.default_rng(seed).integers(1, 10**seed + 2, 200 * seed)
    distinct, inverse = deduplicate(keys)
    assert distinct.tolist() == list(dict.fromkeys(keys.tolist()))
    assert (distinct[inverse] == keys).all()


@pytest.mark.parametrize("admit_after", [1, 3])
def test_the_directory_agrees_with_a_dictionary(admit_after):
    random = np.random.default_rng(admit_after)
    directory, counts, rows = Directory(10_000, admit_after, "age"), {}, {}
    for number in range(1, 40):
        keys = np.unique(random.zipf(1.2, 300))
        found, fresh = directory.visit(keys, number)
        for key, row, is_fresh in zip(keys.tolist(), found.tolist(), fresh, strict=True):
            counts[key] = counts.get(key, 0) + 1
            assert is_fresh == (counts[key] == admit_after)
            assert row == (rows.setdefault(key, row) if counts[key] >= admit_after else -1)
    assert sorted(rows.values()) == list(range(directory.rows))
    assert directory.keys == len(counts)


@pytest.mark.parametrize(("evict", "gone"), [("age", 1), ("count", 2)])
def test_a_full_table_evicts_the_oldest_or_the_rarest(evict, gone):
    table = new_table(3, evict=evict)
    for number, ids in enumerate([[1], [1], [1], [2], [3], [3], [4]], 1):
        step(table, ids, number)
    assert set(held(table, [1, 2, 3, 4])) == {1, 2, 3, 4} - {gone}


@pytest.mark.parametrize("evict", ["age", "count"])
@pytest.mark.parametrize("admit_after", [1, 2])
def test_a_long_stream_stays_inside_the_cap_and_never_shares_a_row(evict, admit_after):
    random, directory = np.random.default_rng(0), Directory(200, admit_after, evict)
    for number in range(1, 300):
        keys = np.unique(random.zipf(1.1, 150) % 3000 + 1)
        rows, _ = directory.visit(keys, number)
        assert (directory.index.rows(keys) == rows).all()
        taken = directory.index.rows(directory.index.keys[directory.index.keys != 0])
        assert len(taken) == directory.keys <= 400
        assert len(np.unique(taken[taken >= 0])) == (taken >= 0).sum() == directory.rows
        assert directory.extent <= 200
    assert directory.admitted - directory.evicted == directory.rows
    assert directory.evicted > 200


def test_a_batch_larger_than_the_table_names_the_setting():
    with pytest.raises(UsageError, match=r"train\.embeddings\.memory"):
        step(new_table(4), range(1, 6), 1)


def test_a_reused_row_starts_like_a_new_one():
    small, roomy = new_table(1), new_table()
    for table in (small, roomy):
        step(table, [1], 1, gradient=5.0)
        step(table, [2], 2)
    assert small.directory.evicted == 1
    assert torch.equal(stored(small, [2]), stored(roomy, [2]))


@pytest.mark.parametrize("evict", ["age", "count"])
def test_a_restart_midway_evicts_the_same_ids(evict):
    stream = list(enumerate([[1, 2], [3], [1, 4], [2], [5], [1, 6], [3]], 1))
    unbroken, before, after = (new_table(4, evict=evict) for _ in range(3))
    for number, ids in stream:
        step(unbroken, ids, number)
    for number, ids in stream[:4]:
        step(before, ids, number)
    after.restore(before.saved())
    for number, ids in stream[4:]:
        step(after, ids, number)
    kept = held(unbroken, range(1, 7))
    assert len(kept) == 4
    assert held(after, range(1, 7)) == kept
    assert torch.equal(stored(after, kept), stored(unbroken, kept))


def test_growing_moves_no_vector(monkeypatch):
    monkeypatch.setattr(table_module, "CHUNK_BYTES", 16 * 10)
    table = new_table()
    step(table, range(1, 9), 1)
    address, vectors = table.chunks[0].data_ptr(), stored(table, range(1, 9))
    step(table, range(100, 400), 2)
    assert len(table.chunks) == 31
    assert table.chunks[0].data_ptr() == address
    assert torch.equal(step(table, range(1, 9), 3), vectors)

    reloaded = new_table()
    reloaded.restore(table.saved())
    assert torch.equal(stored(reloaded, range(100, 400)), stored(table, range(100, 400)))


def test_restoring_into_a_smaller_table_keeps_the_most_recent_ids():
    large, small = new_table(), new_table(100)
    for number in range(1, 21):
        step(large, range(20 * number, 20 * number + 20), number)
    small.restore(large.saved())
    assert small.directory.rows <= 100
    assert torch.equal(
        stored(small, held(small, range(420))), stored(large, held(small, range(420)))
    )
    assert held(small, range(400, 420)) == list(range(400, 420))


def test_a_new_vector_depends_on_the_seed_and_id_alone():
    first, second = step(new_table(), [1, 2, 3], 1), step(new_table(), [9, 3, 2, 1], 1)
    assert torch.equal(first, second[1:].flip(0))
    assert not torch.equal(first, step(new_table(seed=1), [1, 2, 3], 1))
    assert 0 < first.abs().max() <= table_module.INITIAL_SPREAD


def test_null_zero_one_off_and_unseen_ids_are_told_apart():
    table = new_table(admit_after=2)
    null, zero, one_off, unseen = MISSING, hash_id("0"), hash_id("once"), hash_id("never")
    for number, ids in enumerate([[null, zero, one_off], [null, zero]], 1):
        step(table, ids, number)
    assert held(table, [null, zero, one_off, unseen]) == [null, zero]
    assert not torch.equal(*stored(table, [null, zero]))
    assert (table.defaults < 0).all(), "the ids that waited have trained the default"
    assert torch.equal(step(table, [unseen], 3, gradient=0.0), table.defaults)


def test_workers_own_equal_shares_of_the_keys():
    shares = np.bincount(owner_of(keys_of(range(30_000)), 3)) / 30_000
    np.testing.assert_allclose(shares, 1 / 3, atol=0.01)


def test_equal_widths_share_a_table():
    assert [space.width for space in key_spaces(ENCODER.schema, LOOKUPS)] == [1, 3, 5]


def test_a_look_up_of_an_unknown_field_lists_the_known_ones():
    with pytest.raises(UsageError, match=r'"colour".*user_id, city'):
        key_spaces(ENCODER.schema, {"mine": Lookup("user", ("colour",), 4)})


def plain_look_ups(batch, vector):
    """Each look-up, cell by cell, from `vector(table, field, width, value)`."""
    values, embedded = batch.inputs.values, {}
    places = {
        "user": values.user_SF,
        "history": values.history_TF,
        "candidate": values.candidate_CF,
    }
    for name, lookup in LOOKUPS.items():
        names = [field.name for field in getattr(ENCODER.schema, lookup.place)]
        if lookup.keys:
            columns = [("", [[key] for key in keys]) for keys in lookup.keys(values).T]
        else:
            [bags] = batch.tags[lookup.place] or [None]
            columns = [
                (field, np.split(bags.values, bags.offsets[1:-1]))
                if field in ("likes", "genres")
                else (field, places[lookup.place][:, [names.index(field)]])
                for field in lookup.fields
            ]
        embedded[name] = torch.zeros(len(places[lookup.place]), len(columns), lookup.width)
        for column, (field, cells) in enumerate(columns):
            for row, cell in enumerate(cells):
                for value in cell:
                    found = vector(lookup.table, field, lookup.width, int(value))
                    embedded[name][row, column] += found / len(cell)
    return embedded


def test_merged_deduplicated_look_ups_give_the_values_and_gradients_of_plain_ones():
    spaces, batch = key_spaces(ENCODER.schema, LOOKUPS), ENCODER.encode(SAMPLES)
    tables = ShardedTables(spaces, EmbeddingsConfig(), 0, ALONE)
    routes = tables.route(batch, 1, ALONE)
    embedded, owned = tables.fetch(routes)
    leaves = [vectors.clone().requires_grad_() for vectors in owned]

    def vector(table, field, width, value):
        n = [space.width for space in spaces].index(width)
        source = [each[:2] for each in spaces[n].sources].index((table, field))
        [row] = tables.tables[n].directory.index.rows(spaces[n].keys_of(source, np.array([value])))
        return leaves[n][routes[n].visit.rows.tolist().index(row)]

    plain = plain_look_ups(batch, vector)
    torch.testing.assert_close(embedded, plain)
    assert not torch.equal(embedded["item"][:, 0], embedded["other table"][:, 0])
    weights = {name: torch.randn_like(tensor) for name, tensor in plain.items()}
    for looked_up in (embedded, plain):
        sum((looked_up[name] * weights[name]).sum() for name in weights).backward()
    for route, vectors, leaf in zip(routes, owned, leaves, strict=True):
        expected = torch.zeros_like(leaf) if leaf.grad is None else leaf.grad
        torch.testing.assert_close(tables.gradients(route, embedded, vectors), expected)


def test_scoring_reads_what_training_stored_and_inserts_nothing():
    spaces, batch = key_spaces(ENCODER.schema, LOOKUPS), ENCODER.encode(SAMPLES)
    tables = ShardedTables(spaces, EmbeddingsConfig(), 0, ALONE)
    routes = tables.route(batch, 1, ALONE)
    embedded, owned = tables.fetch(routes)
    sum(tensor.sum() for tensor in embedded.values()).backward()
    tables.update(routes, embedded, owned, 0.1)
    frozen = FrozenTables(spaces, {table.space.width: [table.saved()] for table in tables.tables})
    trained, _ = tables.fetch(tables.route(batch, 2, ALONE))
    torch.testing.assert_close(frozen.embed(batch, ALONE.device), trained)
    assert frozen.unknown == 0 < frozen.lookups

    keys = [table.directory.index.keys.copy() for table in tables.tables]
    renamed = replace(SAMPLES.candidate, categorical=SAMPLES.candidate.categorical + 1)
    unseen = frozen.embed(ENCODER.encode(replace(SAMPLES, candidate=renamed)), ALONE.device)
    assert (unseen["narrow"] == tables.tables[0].defaults).all()
    assert frozen.unknown == 3 * SAMPLES.candidates
    assert all(map(np.array_equal, keys, (table.directory.index.keys for table in tables.tables)))
