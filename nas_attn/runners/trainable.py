"""The worker's side of Ray Tune: one actor trains many runs in turn."""

import pickle
from collections.abc import Generator
from typing import Any, ClassVar

import ray
from ray import tune

from nas_attn.errors import StudyError
from nas_attn.study.job import Job, Outcome


class Run(tune.Trainable):
    """Tune copies and flattens configurations and results, so both travel as bytes."""

    kit: ClassVar[Any]
    """A reference to the study's `Kit`."""
    _workbench: Any = None
    _reports: Generator[Outcome, None, None] | None = None

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory | None:
        if "cpus" not in config:  # Tune also asks once without a configuration
            return None
        return tune.PlacementGroupFactory([{"CPU": config["cpus"], "GPU": config["gpus"]}])

    def step(self) -> dict[str, Any]:
        try:
            if self._workbench is None:
                self._kit = ray.get(self.kit)
                self._workbench = self._kit.unpack()
            if self._reports is None:
                job: Job = pickle.loads(self.config["job"])
                self._reports = self._workbench.run(job, self._kit.store)
            report = next(self._reports)
        except StudyError as error:
            return {"done": True, "fatal": str(error)}
        return {"done": report.status != "stopped", "report": pickle.dumps(report)}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        if self._reports is not None:
            self._reports.close()
            self._reports = None
            self._workbench.release()
        return True
