"""One client for each model that a piece of work uses."""

from promptkit.errors import missing_extra
from promptkit.evals.models.chat import Model
from promptkit.evals.models.endpoints import Endpoint


class Models:
    """An async context manager. `models[endpoint]` connects on first use."""

    def __init__(self) -> None:
        self._open: dict[Endpoint, Model] = {}
        self._checked: set[Endpoint] = set()

    def __getitem__(self, endpoint: Endpoint) -> Model:
        if endpoint not in self._open:
            self._open[endpoint] = endpoint.script or _connect(endpoint)
        return self._open[endpoint]

    async def check(self, endpoint: Endpoint) -> None:
        """Raise for a missing key or an unknown model. Each endpoint is asked once."""
        if endpoint not in self._checked:
            await self[endpoint].check()
            self._checked.add(endpoint)

    async def __aenter__(self) -> "Models":
        return self

    async def __aexit__(self, *_: object) -> None:
        for model in self._open.values():
            await model.close()


def _connect(endpoint: Endpoint) -> Model:
    endpoint.key()  # A missing key is told without the wait for an SDK's import.
    try:
        from promptkit.evals.models.hosted import HostedModel

        return HostedModel(endpoint)
    except ImportError:
        raise missing_extra("evals", f"the model {endpoint.id}") from None
