"""The report of `study cluster`."""

import numpy as np
from markupsafe import Markup
from scipy.cluster import hierarchy

from forecasting.reports.figures import COLORS, GUIDE_COLOR, create_figure, embed_figure
from forecasting.reports.page import render_page
from forecasting.reports.studies.plots import HALF_WIDTH, annotate_points, truncate_labels
from forecasting.studies.cluster import ClusterStudy

# Limits that keep the figures legible.
MAX_DETAILED_CLUSTERS = 12
MAX_DENDROGRAM_LEAVES = 40
MAX_LABELED_OUTLIERS = 8
MAX_PROFILE_LINES = 60


def render_cluster_report(study: ClusterStudy) -> str:
    """Return the HTML page of `study`."""
    profile_clusters = range(1, min(study.k, MAX_DETAILED_CLUSTERS) + 1) if study.shapes else ()
    return render_page(
        "study_cluster.html",
        study=study,
        chosen=study.choice[study.choice["chosen"]].iloc[0],
        components=_plot_components(study),
        silhouettes=_plot_silhouettes(study),
        dendrogram=_plot_dendrogram(study),
        profiles=[_plot_profiles(study, cluster) for cluster in profile_clusters],
    )


def _get_color(cluster: int) -> str:
    return COLORS[(cluster - 1) % len(COLORS)]


def _plot_components(study: ClusterStudy) -> Markup:
    rows = study.clusters
    with create_figure(HALF_WIDTH, 3.8) as figure:
        axes = figure.subplots()
        for cluster, members in rows.groupby("kmeans"):
            marker, color = "os^D"[(cluster - 1) // len(COLORS) % 4], _get_color(cluster)
            axes.plot(members["pc1"], members["pc2"], marker, color=color, ms=4, label=cluster)
        outliers = rows[rows["outlier"]].nlargest(MAX_LABELED_OUTLIERS, "isolation")
        annotate_points(axes, outliers, "pc1", "pc2")
        first, second = study.explained_variance_ratio
        axes.set(xlabel=f"Component 1 ({first:.1%})", ylabel=f"Component 2 ({second:.1%})")
        if study.k <= MAX_DETAILED_CLUSTERS:
            figure.legend(title="Cluster", loc="outside right upper")
    return embed_figure(figure, "The k-means clusters on the first two principal components.")


def _plot_silhouettes(study: ClusterStudy) -> Markup:
    scores = study.choice
    with create_figure(HALF_WIDTH, 3.8) as figure:
        upper, lower = figure.subplots(2, sharex=True)
        upper.plot(scores["k"], scores["kmeans_silhouette"], ".-", label="k-means")
        upper.plot(scores["k"], scores["ward_silhouette"], ".-", label="Ward")
        upper.set(ylabel="Mean silhouette")
        upper.legend()
        lower.plot(scores["k"], scores["within_sum_of_squares"], ".-")
        lower.set(xlabel="Clusters", ylabel="Within sum of squares", xticks=scores["k"])
        for axes in (upper, lower):
            axes.axvline(study.k, color=GUIDE_COLOR, linestyle="--")
    return embed_figure(
        figure,
        "How well each number of clusters separates the rows. Unless it is requested, a number "
        "that only separates outliers is skipped, however high its silhouette.",
    )


def _plot_dendrogram(study: ClusterStudy) -> Markup:
    # The cluster of each node of the tree, or 0 if its leaves are in different clusters.
    labels = list(study.clusters["ward"])
    for left, right in study.linkage[:, :2].astype(int):
        labels.append(labels[left] if labels[left] == labels[right] else 0)
    with create_figure(6, 1 + 0.15 * min(len(study.clusters), MAX_DENDROGRAM_LEAVES)) as figure:
        axes = figure.subplots()
        hierarchy.dendrogram(
            study.linkage,
            MAX_DENDROGRAM_LEAVES,
            "lastp",
            labels=truncate_labels(study.clusters["name"]),
            orientation="right",
            leaf_font_size=8,
            link_color_func=lambda node: _get_color(labels[node]) if labels[node] else GUIDE_COLOR,
            ax=axes,
        )
        axes.set(xlabel="Ward distance")
        axes.grid(axis="y", visible=False)
    caption = "Ward's tree. A number in brackets counts the rows of a collapsed branch."
    return embed_figure(figure, caption)


def _plot_profiles(study: ClusterStudy, cluster: int) -> Markup:
    members = study.points[study.clusters["kmeans"] == cluster]
    with create_figure(HALF_WIDTH, 2.6) as figure:
        panels, titles = figure.subplots(1, 2, sharey=True), ("Weekday", "Weekend")
        for axes, profiles, title in zip(panels, np.hsplit(members, 2), titles, strict=True):
            axes.plot(profiles[:MAX_PROFILE_LINES].T, color=GUIDE_COLOR, linewidth=0.6, alpha=0.6)
            axes.plot(profiles.mean(axis=0), color=_get_color(cluster), linewidth=2)
            axes.set(title=title, xlabel="Hour", xticks=range(0, 25, 6))
        panels[0].set(ylabel="Standardised load")
    return embed_figure(figure, f"Cluster {cluster}, of size {len(members)}, and its mean.")
