"""Ward and k-means clustering of a table's rows, or of feeders by their load profile."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_score

from forecasting.core.arrays import Floats, Ints
from forecasting.core.calendar import check_calendar, classify_days
from forecasting.core.errors import InputError
from forecasting.core.options import split_options
from forecasting.core.results import Result
from forecasting.core.series import FeederSeries
from forecasting.core.settings import CalendarOptions
from forecasting.io.fleet import open_fleet
from forecasting.io.raw import format_names
from forecasting.io.settings import ReadOptions
from forecasting.io.sources.dispatch import Source, buffer_source, read_source
from forecasting.studies.cases import Cases, check_column_count, read_cases, select_default_columns
from forecasting.studies.settings import CLUSTER_GROUPS, ClusterOptions

MIN_ROWS = 3  # The silhouette needs more rows than clusters.
MAX_ROWS = 15_000  # Their pairwise distances take 2.7 GB.
MAX_COLUMNS = 1000
KMEANS_STARTS = 25
DUPLICATE_DECIMALS = 9  # Rows that agree to this precision count as one point.

NEIGHBOR_FRACTION = 0.02
MIN_NEIGHBOR_DISTANCE = 0.1  # Per column, in standard deviations.
# Both thresholds were set by inspecting the World Bank data in docs/emission-studies.md.
ISOLATION_THRESHOLD = 3
HEAVY_TAIL_ISOLATION_THRESHOLD = 10

PROFILE_COLUMNS = [f"{day} {hour:02}:00" for day in ("weekday", "weekend") for hour in range(24)]


@dataclass(frozen=True, kw_only=True, repr=False)
class ClusterStudy(Result):
    """The result of `study_cluster`. docs/emission-studies.md describes the tables.

    Attributes:
        k: The number of clusters.
        shapes: Whether the rows are feeders' load profiles.
        points: The standardized values that were clustered, shape (rows, columns).
        linkage: Ward's tree, as a SciPy linkage matrix.
        explained_variance_ratio: Of the first two principal components.
    """

    k: int
    shapes: bool
    points: Floats
    linkage: Floats
    explained_variance_ratio: Floats
    clusters: pd.DataFrame
    choice: pd.DataFrame
    centres: pd.DataFrame
    cross_table: pd.DataFrame
    outliers: pd.DataFrame
    dropped: pd.DataFrame

    @property
    def conclusion(self) -> str:
        """The summary that the command prints."""
        sizes = ", ".join(map(str, np.bincount(self.clusters["kmeans"])[1:]))
        outliers = format_names(list(self.outliers["name"])) if len(self.outliers) else "none"
        return f"k-means finds {self.k} clusters, of sizes {sizes}. Outliers: {outliers}."


@dataclass(frozen=True, kw_only=True)
class _Clustering:
    """Both methods at the selected k. Row arrays have shape (rows,), and labels start at 1."""

    k: int
    kmeans: Ints
    ward: Ints
    isolation: Floats
    linkage: Floats
    scores: pd.DataFrame


def study_cluster(data: Source, **options: Any) -> ClusterStudy:
    """Cluster the rows of a table, or the feeders of a fleet, and identify outliers.

    Args:
        data: A DataFrame, or the path of a table.
        options: The fields of `ClusterOptions`, `ReadOptions` and `CalendarOptions`.

    Raises:
        InputError: An option or column is invalid, the table is too large, or it has too few
            distinct rows for `k` clusters.
    """
    cluster_options, read_options, calendar = split_options(options, *CLUSTER_GROUPS)
    data = buffer_source(data)
    if shapes := _should_cluster_profiles(data, read_options, cluster_options):
        cases = _read_profiles(data, read_options, calendar)
    else:
        cases = _read_rows(data, read_options, cluster_options)
    cases.require_rows(MIN_ROWS)
    table = cases.included
    if len(table) > MAX_ROWS:
        raise InputError(
            f"Ward's method is limited to {MAX_ROWS:,} rows, and there are {len(table):,}. "
            "Take a sample or, if these are readings of load, use --shapes."
        )
    points = (table if shapes else _standardize_columns(table)).to_numpy()
    clustering = _cluster_points(points, cluster_options)
    kmeans, ward, isolation = clustering.kmeans, clustering.ward, clustering.isolation

    # A table's columns can be heavy-tailed, whereas a standardized load profile cannot.
    is_singleton = (np.bincount(kmeans)[kmeans] == 1) | (np.bincount(ward)[ward] == 1)
    threshold = np.where(is_singleton | shapes, ISOLATION_THRESHOLD, HEAVY_TAIL_ISOLATION_THRESHOLD)

    pca = PCA(min(2, points.shape[1]), svd_solver="full").fit(points)
    padding = (0, 2 - pca.n_components_)
    pc1, pc2 = np.pad(pca.transform(points), [(0, 0), padding]).T
    columns = {"kmeans": kmeans, "ward": ward, "pc1": pc1, "pc2": pc2, "isolation": isolation}
    clusters = cases.label_rows(pd.DataFrame(columns, table.index))
    clusters["outlier"] = isolation > threshold

    most_unusual = table.columns[abs(points - np.median(points, axis=0)).argmax(axis=1)]
    outliers = clusters[["row", "name", "isolation"]].assign(most_unusual=most_unusual)
    cross_table = pd.crosstab(clusters["kmeans"], clusters["ward"]).add_prefix("ward_")
    centers = table.groupby(kmeans).mean()
    centers.insert(0, "size", np.bincount(kmeans)[1:], allow_duplicates=True)
    return ClusterStudy(
        k=clustering.k,
        shapes=shapes,
        points=points,
        linkage=clustering.linkage,
        explained_variance_ratio=np.pad(pca.explained_variance_ratio_, padding),
        clusters=clusters,
        choice=clustering.scores,
        centres=centers.reset_index(names="kmeans", allow_duplicates=True),
        cross_table=cross_table.rename_axis(columns=None).reset_index(),
        outliers=outliers[clusters["outlier"]].nlargest(clusters["outlier"].sum(), "isolation"),
        dropped=cases.dropped,
    )


def _should_cluster_profiles(
    data: Source, read_options: ReadOptions, options: ClusterOptions
) -> bool:
    """Return `options.shapes` or, if it is unset, whether `data` holds load readings."""
    if options.shapes is not None or options.columns:
        return bool(options.shapes)
    if read_options.wide or read_options.load_column or read_options.feeder_column:
        return True
    table = next(iter(read_source(data, read_options)))
    return table.find_column("load") is not None and any(map(table.find_column, ("feeder", "time")))


def _read_rows(data: Source, read_options: ReadOptions, options: ClusterOptions) -> Cases:
    cases = read_cases(data, read_options, options.label, options.columns)
    columns = list(dict.fromkeys(options.columns)) or select_default_columns(
        cases.table, [options.label], allow_text=False
    )
    check_column_count(len(columns), MAX_COLUMNS, "--columns")
    return replace(cases, table=cases.table[columns].astype(float)).exclude_incomplete(columns)


def _read_profiles(data: Source, read_options: ReadOptions, calendar: CalendarOptions) -> Cases:
    """Return one row for each feeder, with the columns `PROFILE_COLUMNS`."""
    check_calendar(calendar)
    feeders = open_fleet(data, read_options, uses_covariates=False).feeders
    profiles, reasons = np.full((len(feeders), len(PROFILE_COLUMNS)), np.nan), [""] * len(feeders)
    for row, feeder in enumerate(feeders):
        try:
            profiles[row] = _compute_profile(feeder.read_series(), calendar)
        except InputError as error:
            reasons[row] = str(error)
    table, names = pd.DataFrame(profiles, columns=PROFILE_COLUMNS), [f.name for f in feeders]
    return Cases(table=table, names=pd.Series(names), reasons=pd.Series(reasons))


def _compute_profile(series: FeederSeries, calendar: CalendarOptions) -> Floats:
    """Return the mean standardized load in each local hour of weekdays and weekends, shape (48,).

    The profile is invariant to scale and offset, and flat for a load without a daily cycle.
    """
    load, times = pd.Series(series.load), series.times
    is_weekend = classify_days(times.tz_localize(None).to_numpy(), calendar)["weekend"]
    means = load.groupby(24 * is_weekend + times.hour).mean().reindex(range(len(PROFILE_COLUMNS)))
    if means.isna().any():
        raise InputError(f"no reading at {PROFILE_COLUMNS[means.isna().argmax()]}")
    if load.min() == load.max():
        raise InputError("constant load")
    return np.asarray((means - load.mean()) / load.std())


def _standardize_columns(table: pd.DataFrame) -> pd.DataFrame:
    if (is_constant := table.nunique() == 1).any():
        raise InputError(
            f"Column {is_constant.idxmax()!r} is constant over the complete rows. "
            "Remove it from --columns."
        )
    return (table - table.mean()) / table.std()


def _cluster_points(points: Floats, options: ClusterOptions) -> _Clustering:
    """Run both methods for each k, and select `options.k` or the best k-means silhouette."""
    max_k = min(len(points) - 1, len(np.unique(points.round(DUPLICATE_DECIMALS), axis=0)))
    if (required_k := options.k or 2) > max_k:
        raise InputError(
            f"Cannot make {required_k} clusters: these {len(points)} rows allow {max_k}."
        )
    k_values = sorted({*range(2, min(options.max_k, max_k) + 1), required_k})
    condensed = pdist(points)
    linkage, distances = hierarchy.ward(condensed), squareform(condensed)
    cuts = hierarchy.cut_tree(linkage, k_values[::-1]).T[::-1]
    ward = {k: _relabel_by_size(cut) for k, cut in zip(k_values, cuts, strict=True)}
    fits = {k: KMeans(k, n_init=KMEANS_STARTS, tol=0, random_state=options.seed) for k in k_values}
    kmeans = {k: _relabel_by_size(fit.fit_predict(points)) for k, fit in fits.items()}
    scores = pd.DataFrame(
        {
            "k": k,
            "kmeans_silhouette": silhouette_score(distances, kmeans[k], metric="precomputed"),
            "ward_silhouette": silhouette_score(distances, ward[k], metric="precomputed"),
            "within_sum_of_squares": fits[k].inertia_,
        }
        for k in k_values
    )
    isolation = _compute_isolation(distances, points.shape[1])
    # A partition that only separates outliers has a high silhouette, but is not informative.
    splits_inliers = [len(set(kmeans[k][isolation <= ISOLATION_THRESHOLD])) > 1 for k in k_values]
    k = options.k or k_values[np.lexsort((scores["kmeans_silhouette"], splits_inliers))[-1]]
    scores["chosen"] = scores["k"] == k
    return _Clustering(
        k=k, kmeans=kmeans[k], ward=ward[k], isolation=isolation, linkage=linkage, scores=scores
    )


def _relabel_by_size(labels: Ints) -> Ints:
    """Number the clusters from 1 by decreasing size, breaking ties by their first row."""
    _, first_rows, inverse, sizes = np.unique(
        labels, return_index=True, return_inverse=True, return_counts=True
    )
    return np.asarray(np.lexsort((first_rows, -sizes)).argsort()[inverse] + 1)


def _compute_isolation(distances: Floats, column_count: int) -> Floats:
    """Return the radius that holds `NEIGHBOR_FRACTION` of the rows, over the median radius.

    It does not depend on k, and a few adjacent outliers do not mask each other. The denominator
    has a floor, so that a small difference among near duplicates is not an outlier.
    """
    neighbor_count = math.ceil(NEIGHBOR_FRACTION * len(distances))
    radii = np.array([np.partition(row, neighbor_count)[neighbor_count] for row in distances])
    min_radius = MIN_NEIGHBOR_DISTANCE * column_count**0.5
    return np.asarray(radii / max(float(np.median(radii)), min_radius))
