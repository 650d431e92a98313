"""The directory that persists between runs: each feeder's models and its archive.

STORE/feeders/<name>-<digest>/models/<fallback label>-<lead slots>.zip
STORE/feeders/<name>-<digest>/remainder/: the same, for a parent's unmetered remainder
STORE/feeders/<name>-<digest>/forecasts/<day>_<horizon>d_<issue time>_<write time>.zip
"""

import re
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from datetime import date, timedelta
from hashlib import sha256
from pathlib import Path
from typing import Self, override

from forecasting.core.errors import InputError
from forecasting.core.request import ForecastRequest
from forecasting.operations.archive import (
    EXPLICIT_ISSUE_TIME,
    REQUEST_TABLE,
    Archive,
    read_uncalibrated,
)
from forecasting.operations.config import RunConfig
from forecasting.operations.model_cache import ModelCache
from forecasting.operations.outcome import ForecastOutcome
from forecasting.operations.recalibration import (
    RECALIBRATION_WINDOW_DAYS,
    compute_pit_values,
    select_past_records,
    summarize_forecast,
)
from forecasting.operations.tables import Tables
from forecasting.predictive.calibration import recalibrate_forecast
from forecasting.storage.container import (
    DamagedFileError,
    NewerFormatError,
    read_value,
    serialize_document,
)
from forecasting.storage.files import TEMPORARY_SUFFIX, acquire_lock, write_atomically
from forecasting.storage.records import (
    CURVE_LEVELS,
    CachedModel,
    ForecastRecord,
    StoredModel,
    UncalibratedForecast,
)

LOCK_TIMEOUT_SECONDS = 7200.0  # Longer than a fit in R, so that only an abandoned lock exceeds it.
ARCHIVE_DIRECTORY = "forecasts"
MAX_MODELS_PER_FEEDER = 32  # A week of horizons at several issue times.
UNARCHIVED_TABLES = ("paths", "fan")  # Large, or only for the report.
DIGEST_LENGTH, MAX_SLUG_LENGTH = 16, 40

_MODEL_NAME = re.compile(r"([a-z-]+)-(\d+)\.zip")


@dataclass(frozen=True)
class Store:
    """A store.

    Attributes:
        root: An absolute path, which every worker must be able to access.
        creation_error: Why it could not be created. Each feeder then reports it, like a later one.
    """

    root: Path
    creation_error: OSError | None = None

    @classmethod
    def create(cls, root: Path) -> Self:
        """Return the store at `root`, creating it if possible."""
        try:
            (root / "feeders").mkdir(parents=True, exist_ok=True)
        except OSError as error:
            return cls(root.absolute(), error)
        return cls(root.resolve())

    @classmethod
    def open_existing(cls, root: Path) -> Self:
        """Return the store at `root`; raise `InputError` if there is none."""
        if not (root / "feeders").is_dir():
            raise InputError(f"{root} is not a store. `feedercast forecast --store` makes one.")
        return cls(root.resolve())

    def count_feeders(self) -> int:
        """Return the number of feeders that it holds."""
        return len(self.list_directories())

    def list_directories(self) -> list[Path]:
        """Return the directory of every feeder, sorted."""
        return sorted(path for path in (self.root / "feeders").iterdir() if path.is_dir())

    def get_directory(self, feeder: str) -> Path:
        """Return the directory of `feeder`. A digest keeps names apart on any file system."""
        digest = sha256(feeder.encode(errors="surrogatepass")).hexdigest()[:DIGEST_LENGTH]
        return self.root / "feeders" / f"{_make_slug(feeder)}-{digest}"

    def get_archive(self, feeder: str) -> Archive:
        """Return the archive of `feeder`, which is safe to read without the lock."""
        return Archive(self.get_directory(feeder) / ARCHIVE_DIRECTORY)

    @contextmanager
    def open_feeder(self, feeder: str, config: RunConfig) -> Iterator[FeederStore]:
        """Lock and yield the part of `feeder`. A concurrent run waits, then reuses the work.

        Raises:
            OSError: The store could not be created, or cannot be written.
        """
        if self.creation_error:
            raise self.creation_error
        directory = self.get_directory(feeder)
        # Not its parents: a worker that cannot access the store must not create another.
        directory.mkdir(exist_ok=True)
        with lock_feeder(directory):
            for path in directory.glob(f"*/.*{TEMPORARY_SUFFIX}"):
                path.unlink()
            cache = PersistentModelCache(directory / "models", feeder, config)
            archive = self.get_archive(feeder)
            yield FeederStore(feeder=feeder, model_cache=cache, archive=archive, config=config)


class PersistentModelCache(ModelCache):
    """A model cache that reads from and writes to `directory`.

    Attributes:
        notes: Sentences on stored files that could not be used.
    """

    def __init__(self, directory: Path, feeder: str, config: RunConfig) -> None:
        super().__init__(config.run.refit_days)
        self.notes: list[str] = []
        self._directory, self._feeder = directory, feeder
        self._config, self._configuration = config, config.serialize_data_options()
        self._saved_models: dict[str, CachedModel] = {}
        self._read_only_keys: set[str] = set()

    @override
    def get_cached_model(self, key: str) -> CachedModel | None:
        if key not in self._models and (model := self._load_model(key)):
            self._models[key] = self._saved_models[key] = model
        return super().get_cached_model(key)

    @override
    def list_shared_keys(self, request: ForecastRequest) -> Collection[str]:
        if self._config.issue.horizon > 0:
            return ()
        matches = (_MODEL_NAME.fullmatch(path.name) for path in self._directory.glob("*.zip"))
        stored_keys = (f"{m[1].replace('-', ' ')}/{m[2]}" for m in matches if m)
        return {*self._models, *stored_keys}

    def save_models(self) -> None:
        """Write the models that this run has fitted, and delete the oldest beyond the limit."""
        for key, model in self._models.items():
            if model is not self._saved_models.get(key) and key not in self._read_only_keys:
                self._directory.mkdir(exist_ok=True)
                write_atomically(self._get_path(key), self._serialize_model(model))
                self._saved_models[key] = model
                paths = sorted(self._directory.glob("*.zip"), key=lambda path: path.stat().st_mtime)
                for path in paths[:-MAX_MODELS_PER_FEEDER]:
                    path.unlink()

    def compute_version(self, model: CachedModel) -> str:
        """Return the first characters of the SHA-256 of the file of `model`."""
        key = next((key for key, saved in self._saved_models.items() if saved is model), None)
        content = self._get_path(key).read_bytes() if key else self._serialize_model(model)
        return sha256(content).hexdigest()[:DIGEST_LENGTH]

    def _load_model(self, key: str) -> CachedModel | None:
        """Return the stored model, if it has this run's configuration and current features."""
        if not (path := self._get_path(key)).exists():
            return None
        try:
            stored: StoredModel = read_value(path, ["feeder model"])
        except (NewerFormatError, OSError) as error:
            self._read_only_keys.add(key)
            self.notes.append(f"{error} It was left alone, and a model fitted for this run.")
            return None
        except DamagedFileError as error:
            backup_path = path.replace(path.with_suffix(".damaged"))
            self.notes.append(f"{error} It is now {backup_path.name}, and the model was refitted.")
            return None
        if not self._config.matches_data_options(stored.configuration):
            return None
        version = stored.fit.forecaster.feature_version
        if version != (current_version := stored.fit.settings.build_estimator().feature_version):
            self.notes.append(
                f"The stored model has features of version {version}, and this release computes "
                f"version {current_version}, so it was refitted."
            )
            return None
        return stored.fit

    def _serialize_model(self, model: CachedModel) -> bytes:
        stored = StoredModel(feeder=self._feeder, configuration=self._configuration, fit=model)
        return serialize_document("feeder model", stored)

    def _get_path(self, key: str) -> Path:
        return self._directory / f"{_make_slug(key)}.zip"


@dataclass(frozen=True, kw_only=True)
class FeederStore:
    """One feeder's part of the store, while its lock is held."""

    feeder: str
    model_cache: PersistentModelCache
    archive: Archive
    config: RunConfig

    def recalibrate_outcome(self, outcome: ForecastOutcome) -> ForecastOutcome:
        """Recalibrate the forecast of `outcome`, and add the store's notes to its reason."""
        notes, self.model_cache.notes = self.model_cache.notes, []
        forecast = outcome.forecast
        if forecast and outcome.snapshot:
            pit_values = compute_pit_values(self._read_past(outcome, notes), outcome.snapshot)
            forecast = recalibrate_forecast(forecast, pit_values)
        return replace(
            outcome,
            forecast=forecast,
            reason=" ".join([outcome.reason, *dict.fromkeys(notes)]).strip(),
        )

    def save_model(self, outcome: ForecastOutcome) -> ForecastRecord:
        """Save any new models, and return the part of the record of `outcome` that they give."""
        self.model_cache.save_models()
        record = ForecastRecord(feeder=self.feeder, source=self._format_source(outcome))
        snapshot, uncalibrated = outcome.snapshot, outcome.uncalibrated_forecast
        if not (outcome.model and snapshot and uncalibrated):
            return record
        return replace(
            record,
            uncalibrated=summarize_forecast(uncalibrated, snapshot),
            model_version=self.model_cache.compute_version(outcome.model),
        )

    def archive_outcome(
        self, outcome: ForecastOutcome, tables: Tables, record: ForecastRecord | None
    ) -> None:
        """Archive `outcome` and its `tables` in any `record` of `save_model` (stage 10)."""
        tables = {name: rows for name, rows in tables.items() if name not in UNARCHIVED_TABLES}
        if self._is_issue_time_explicit:
            tables[REQUEST_TABLE] = {EXPLICIT_ISSUE_TIME: True}
        record = replace(record or self.save_model(outcome), tables=tables)
        if outcome.forecast and (snapshot := outcome.snapshot):
            slots = snapshot.target_slots
            record = replace(
                record,
                times=snapshot.target_times.as_unit("ns").asi8,
                curve=outcome.forecast.marginals.quantile(CURVE_LEVELS),
                weather={name: values[-1, slots] for name, values in snapshot.covariates.items()},
            )
        self.archive.add_record(record, outcome.request)

    def open_remainder(self) -> FeederStore:
        """Return the store of the load that this parent's feeders do not account for.

        It has its own models, and the parent's archive. Recalibration then uses only the records
        whose load matches the remainder, as a feeder's does outside the transfers that it receives.
        """
        directory = self.archive.directory.with_name("remainder")
        return replace(self, model_cache=PersistentModelCache(directory, self.feeder, self.config))

    @property
    def _is_issue_time_explicit(self) -> bool:
        return self.config.issue.issue_time is not None

    def _read_past(
        self, outcome: ForecastOutcome, notes: list[str]
    ) -> dict[date, UncalibratedForecast]:
        """Return recent forecasts of the same source and a like lead; add failures to `notes`."""
        request, forecasts = outcome.request, {}
        since = request.day - timedelta(days=RECALIBRATION_WINDOW_DAYS)
        issued = self.archive.list_issued(self.config.zone, since)
        paths = select_past_records(
            issued, request, is_issue_time_explicit=self._is_issue_time_explicit
        )
        for day, path in sorted(paths.items()):
            try:
                if forecast := read_uncalibrated(path, self._format_source(outcome)):
                    forecasts[day] = forecast
            except InputError as error:
                notes.append(f"{error} Recalibration left it out.")
        return forecasts

    def _format_source(self, outcome: ForecastOutcome) -> str:
        return f"{self.config.model.model}/{outcome.fallback}"


def lock_feeder(directory: Path) -> AbstractContextManager[object]:
    """Acquire the lock that every writer of a feeder's `directory` holds."""
    return acquire_lock(directory / "lock", LOCK_TIMEOUT_SECONDS)


def _make_slug(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:MAX_SLUG_LENGTH] or "feeder"
