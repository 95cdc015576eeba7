import pytest
from hypothesis import HealthCheck, Phase, settings

settings.register_profile(
    "quick",
    phases=[Phase.explicit, Phase.generate],  # shrinking would compile for minutes
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FLUIDSHARD_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
