"""HCNet (arXiv 2211.01334): a hashed memory of field crosses, which plugs into any flat model.

Shapes: C candidates, F fields, P sets of fields, R fields in a set, D width, W a set's codewords.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from math import comb

import numpy as np
import torch
from torch import Tensor, nn

from ...features.arrays import Ints
from ...features.ids import combine
from ..architecture import Field, Lookup, Schema, Values
from .catalog import OptionError
from .flat_options import MAX_SETS, HCNetOptions
from .layers import Linear, SplitLinear
from .rows import Rows


@dataclass(frozen=True, eq=False)
class Addresses:
    """Hashes each set's values, with their fields' numbers, to `hashes` places in the codebook."""

    columns_PR: Ints
    """Each set's columns among the user's values followed by the candidate's."""
    options: HCNetOptions

    def __call__(self, values: Values) -> Ints:
        """[C, P * hashes]"""
        values_CF = np.concatenate([values.user_SF[values.sample_C], values.candidate_CF], axis=1)
        tagged_CF = combine(values_CF, np.arange(values_CF.shape[1]))
        key_CP = tagged_CF.take(self.columns_PR[:, 0], axis=1)
        for columns in self.columns_PR.T[1:]:
            key_CP = combine(key_CP, tagged_CF.take(columns, axis=1))
        seeds = combine(np.arange(self.options.hashes), self.options.seed)
        hashed = np.stack([combine(key_CP, seed) for seed in seeds], axis=2).view(np.uint64)
        addresses: Ints = (hashed % np.uint64(self.options.codewords)).view(np.int64)
        if self.options.codebook == "per_hash":
            addresses += np.arange(len(seeds)) * self.options.codewords
        return addresses.reshape(len(key_CP), key_CP.shape[1] * len(seeds))


def field_sets(fields: list[Field], order: int, options: HCNetOptions) -> list[tuple[int, ...]]:
    """The sets of `order` fields that are crossed."""
    count, names, chosen = len(fields), [field.name for field in fields], options.key_fields
    by_distinct = sorted(range(count), key=lambda row: -fields[row].distinct)

    def holding(keys: int) -> int:
        return comb(count, order) - comb(count - keys, order)

    if chosen is None and order > 2:
        # Even one key field is in too many of these sets, so cross the leading fields alone.
        leading = max(n for n in range(count + 1) if comb(n, order) <= options.max_sets)
        return list(combinations(sorted(by_distinct[:leading]), order))
    if chosen is None:
        chosen = max(1, *(keys for keys in range(count + 1) if holding(keys) <= options.max_sets))
    if chosen == ():
        raise OptionError(
            "model.hcnet.key_fields: an empty list keeps no cross. Name a field, or leave it out.",
            ("model", "hcnet", "key_fields"),
        )
    if isinstance(chosen, tuple):
        if unknown := set(chosen) - set(names):
            raise OptionError(
                f'model.hcnet.key_fields: "{min(unknown)}" is not one of the model\'s fields. '
                f"Choose from: {', '.join(names)}.",
                ("model", "hcnet", "key_fields"),
            )
        keys = {names.index(name) for name in chosen}
    else:
        keys = set(by_distinct[: count if chosen == "all" else chosen])
    if holding(len(keys)) > MAX_SETS:
        raise OptionError(
            f"model.hcnet: {count} fields give {holding(len(keys)):,} crosses of order {order}, "
            f"and the limit is {MAX_SETS:,}.\nName fewer key_fields, or leave key_fields out.",
            ("model", "hcnet", "key_fields"),
        )
    return [rows for rows in combinations(range(count), order) if not keys.isdisjoint(rows)]


class Memory(nn.Module):
    """One order's attentive restoring and global attentive shrinking. Neither has a bias."""

    def __init__(
        self,
        sets_PR: Tensor,
        user: int,
        candidate: int,
        width: int,
        codewords: int,
        options: HCNetOptions,
    ) -> None:
        super().__init__()
        sets, order = sets_PR.shape
        self.sets_PR: Tensor
        self.holds_FP: Tensor
        self.register_buffer("sets_PR", sets_PR, persistent=False)
        holds_PF = torch.zeros(sets, user + candidate).scatter_(1, sets_PR, 1.0)
        self.register_buffer("holds_FP", holds_PF.T.contiguous(), persistent=False)
        self.attentive = None
        if options.restore == "attentive":
            self.attentive = nn.Sequential(
                Linear(order * width, order * width, bias=False),
                nn.ReLU(),
                Linear(order * width, codewords, bias=False),
            )
        self.shrink_in = SplitLinear(user * width, candidate * width, options.shrink_width, False)
        self.shrink_out = Linear(options.shrink_width, sets, bias=False)

    def weights(self, fields: Rows) -> Tensor:
        """[C, P] raw and signed: there is no softmax."""
        weights_CP: Tensor = self.shrink_out(self.shrink_in(*fields.sides()).relu())
        return weights_CP

    def forward(self, fields: Rows, codewords_CPW: Tensor, restore: nn.Module) -> Tensor:
        """[C, F, D] for each field, the weighted sum of the crosses that hold it."""
        if self.attentive is not None:
            members_CPW = fields.whole().index_select(1, self.sets_PR.flatten())
            members_CPW = members_CPW.unflatten(1, self.sets_PR.shape).flatten(2)
            codewords_CPW = self.attentive(members_CPW) * codewords_CPW
        crosses_CPD = self.weights(fields)[..., None] * restore(codewords_CPW)
        return nn.functional.linear(crosses_CPD.mT, self.holds_FP).mT


class HCNet(nn.Module):
    """Gives each field one more row for each order. An order above the field count adds none."""

    def __init__(
        self, schema: Schema, fields: list[Field], width: int, options: HCNetOptions, table: str
    ) -> None:
        super().__init__()
        self.fields, self.hashes = [field.name for field in fields], options.hashes
        codeword = options.codeword_width or width
        columns = np.array([(schema.user + schema.candidate).index(field) for field in fields])
        user = int((columns < len(schema.user)).sum())
        self.lookups: dict[str, Lookup] = {}
        self.memories: list[Memory] = []
        for order in sorted(set(options.orders)):
            if sets := field_sets(fields, order, options):
                name, addresses = f"{table}.codebook{order}", Addresses(columns[sets], options)
                self.lookups[name] = Lookup("candidate", (), codeword, name, addresses)
                sizes = user, len(fields) - user, width, self.hashes * codeword
                self.memories.append(Memory(torch.tensor(sets), *sizes, options))
        self.orders = nn.ModuleList(self.memories)
        self.restore = Linear(self.hashes * codeword, width, bias=False)
        self.rows = len(fields) * len(self.memories)

    def forward(self, fields: Rows, embedded: Mapping[str, Tensor]) -> Tensor:
        """[C, rows, D]"""
        rows = [fields.candidate_CFD[:, :0]]
        for name, memory in zip(self.lookups, self.memories, strict=True):
            codewords = embedded[name].to(fields.candidate_CFD.dtype)
            rows.append(
                memory(fields, codewords.unflatten(1, (-1, self.hashes)).flatten(2), self.restore)
            )
        return torch.cat(rows, 1)

    def attention(self, fields: Rows) -> Tensor:
        """[F] for each field, the total size of the weights of the crosses that hold it."""
        total_F = fields.candidate_CFD.new_zeros(len(self.fields))
        for memory in self.memories:
            total_F += memory.holds_FP @ memory.weights(fields).abs().sum(0)
        return total_F
