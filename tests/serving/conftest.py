import pytest

from tests.serving.redis_server import redis_url  # noqa: F401
from tests.serving.shop import Shop, write_logs


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """Version 1, the champion, and 2 are MTGR; 3 is a flat model. Nothing is published."""
    write_logs(folder := tmp_path_factory.mktemp("shop"))
    shop = Shop(folder)
    shop.ingest()
    shop.registry.promote(shop.train())
    shop.but("train.seed=1").train()
    shop.but("model.name=dnn").train()
    return shop


@pytest.fixture
def shop(trained, tmp_path, monkeypatch):
    """A published copy that a test may change. It also shows that a workspace can be moved."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    shop = trained.copy(tmp_path / "shop")
    shop.publish()
    return shop


@pytest.fixture
def client(shop):
    with shop.client() as client:
        yield client
