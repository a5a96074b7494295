"""The `train` section of the project file."""

from typing import Annotated, Literal

from pydantic import ByteSize, Field, NonNegativeInt, PositiveFloat, PositiveInt

from ...features.section import Duration, Section


class EmbeddingsConfig(Section):
    """How the embedding tables learn, and which ids they keep."""

    learning_rate: PositiveFloat = 0.03
    """The step of row-wise Adagrad."""
    caution: PositiveFloat = 0.001
    """Adagrad's starting sum of squared gradients. More keeps rare ids nearer the default."""
    admit_after: PositiveInt = 1
    """An id gets a vector of its own in the batch that shows it for this many times."""
    memory: Annotated[ByteSize, Field(ge=1024)] = ByteSize(8 << 30)
    """The most that one worker's tables may take: index, counts, vectors and optimiser state."""
    evict: Literal["age", "count"] = "age"
    """Which ids make room in a full table: the longest unseen, or the least often seen."""
    max_age: Duration | None = None
    """A warm start drops the ids that the logs have not shown for this long."""


class TrainConfig(Section):
    """How a model is trained. What is left out is scaled to the data."""

    workers: Annotated[int, Field(ge=1, le=1024)] = 1
    gpu: bool | None = None
    """Left out, each worker takes a GPU if the cluster has them."""
    cpus_per_worker: PositiveFloat | None = None
    """Left out, the workers share the free CPUs."""
    wait: Duration = "5s"
    """How long to wait for the cluster to have room for the workers."""
    max_failures: NonNegativeInt = 3
    """How many times dead workers are replaced before the run fails."""

    epochs: Annotated[int, Field(ge=1, le=1000)] = 1
    holdout: Annotated[float, Field(gt=0, lt=1)] | Duration | None = None
    """The last days, kept for evaluation (1d); for a table without times, a share (0.1)."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    warm_start: bool = True
    """Continue from the champion, on the rows that it has not learnt."""
    refit: bool = False
    """Continue a model that passed the gate over its holdout before deploying it."""
    keep_negatives: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of the main task's negatives to keep. They weigh more, so calibration holds."""

    batch_size: PositiveInt | None = None
    """Candidates in one step, over all workers together."""
    learning_rate: PositiveFloat | None = None
    """The peak step of AdamW, which trains everything but the embeddings."""
    weight_decay: Annotated[float, Field(ge=0)] = 0.0
    embeddings: EmbeddingsConfig = EmbeddingsConfig()

    shuffle_memory: Annotated[ByteSize, Field(ge=1)] = ByteSize(256 << 20)
    """How many bytes of samples are shuffled together, over all workers."""
    prefetch: Annotated[int, Field(ge=0, le=64)] = 2
    """How many batches are prepared ahead of the one in training; 0 overlaps nothing."""
    compile: bool | Literal["auto"] = "auto"
    """`auto` uses `torch.compile` if there is a compiler and the run is long enough to repay it."""
    checkpoint_every: Duration = "5m"
