"""Telling a static object that the detector keeps reporting from animals that keep returning.

Both give boxes at one location on many occasions. But a rock's box is the same each time, while
animals at a den or a salt lick differ in pose, and arrive and leave. A rock may be a yak in one
light and a bear in another, so a cluster may mix labels, as long as one of them recurs.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from ...data.boxes import area, iou

OCCASION_GAP_SECONDS = 30 * 60
MIN_OCCASIONS = 5
MIN_OCCASIONS_OF_ONE_LABEL = 3
CLUSTER_IOU = 0.85  # with a cluster's first box
STATIC_IOU = 0.9  # the median, with the cluster's median box
MAX_EDGE_JITTER = 0.01  # the median, as a fraction of the frame
MAX_STATIC_AREA = 0.5  # of the frame: every close-up of an animal has the same box
# A static object's outlying boxes deviate from an IoU of 1 by this many times its median deviation.
JITTER_TOLERANCE, MEMBER_IOU_RANGE = 5, (0.6, 0.75)
IN_PLACE_IOU, NEARBY_IOU = 0.75, 0.5
MAX_AREA_RATIO = 2  # between two boxes of one animal
MAX_NEARBY_RATIO = 0.5  # of the occasions with another pose, to the cluster's own
MAX_NEARBY_SAMPLE = 2000
MAX_CHANCE_RATIO = 20  # of the boxes above NEARBY_IOU, to the cluster's own
MOVEMENT_SECONDS = 60
MAX_REST_SECONDS = 24 * 3600
MAX_MOVEMENT_FRACTION = 1 / 3  # of the occasions


class Cluster(NamedTuple):
    indices: list[int]
    occasion_count: int


def find_repeated_detections(
    boxes: Sequence[Sequence[float]], times: Sequence[datetime], labels: Sequence[str]
) -> list[Cluster]:
    """Return the clusters of one camera's detections that are of static objects.

    Args:
        boxes: normalized xywh, in order of time.
        times, labels: of each box.
    """
    if len(boxes) < MIN_OCCASIONS:
        return []
    corners = np.array(boxes, float)
    corners[:, 2:] += corners[:, :2]
    seconds = np.array([(time - times[0]).total_seconds() for time in times])
    detections = _Detections(corners, seconds, np.unique(labels, return_inverse=True)[1])
    clusters, is_free = [], np.ones(len(boxes), bool)
    for indices in _cluster_boxes(corners):
        if (mask := detections.match_static_object(indices[is_free[indices]])) is not None:
            members = np.flatnonzero(is_free & mask)
            is_free[members] = False
            clusters.append(Cluster(members.tolist(), len(detections.split_occasions(members))))
    return sorted(clusters)


@dataclass(frozen=True)
class _Detections:
    """One camera's detections, in order of time."""

    corners: np.ndarray  # [N, 4]
    seconds: np.ndarray  # [N]
    label_ids: np.ndarray  # [N]

    def split_occasions(self, indices: np.ndarray) -> list[np.ndarray]:
        is_last = np.diff(self.seconds[indices]) > OCCASION_GAP_SECONDS
        return np.split(indices, np.flatnonzero(is_last) + 1)

    def match_static_object(self, cluster: np.ndarray) -> np.ndarray | None:
        """Return a mask [N] of the object in ``cluster``, or None if it is not static."""
        occasions = self.split_occasions(cluster)
        if len(occasions) < MIN_OCCASIONS:
            return None
        label_counts = Counter(x for some in occasions for x in set(self.label_ids[some].tolist()))
        # One box for each occasion, so that an animal that rests for a hundred frames counts once.
        representatives = self.corners[[x[len(x) // 2] for x in occasions]]
        box = np.median(representatives, axis=0)
        median_iou = np.median(iou(representatives, box))
        if (
            max(label_counts.values()) < MIN_OCCASIONS_OF_ONE_LABEL
            or area(box) > MAX_STATIC_AREA
            or median_iou < STATIC_IOU
            or np.median(abs(representatives - box)) > MAX_EDGE_JITTER
            or self._estimate_nearby_count(box) > MAX_CHANCE_RATIO * len(cluster)
        ):
            return None

        overlaps, has_label = iou(self.corners, box), np.isin(self.label_ids, list(label_counts))
        area_ratios = area(self.corners) / area(box)
        has_size = (area_ratios < MAX_AREA_RATIO) & (area_ratios > 1 / MAX_AREA_RATIO)
        is_displaced = has_label & has_size & (overlaps > 0) & (overlaps <= IN_PLACE_IOU)
        # Among the many poses at a den, a few agree by chance.
        other_poses = self.split_occasions(np.flatnonzero(is_displaced & (overlaps > NEARBY_IOU)))
        if len(other_poses) > MAX_NEARBY_RATIO * len(occasions):
            return None
        if self._shows_movement(occasions, is_displaced, overlaps > IN_PLACE_IOU):
            return None
        member_iou = np.clip(1 - JITTER_TOLERANCE * (1 - median_iou), *MEMBER_IOU_RANGE)
        return (overlaps > CLUSTER_IOU) | (has_label & (overlaps > member_iou))

    def _estimate_nearby_count(self, box: np.ndarray) -> int:
        """Boxes everywhere form many clusters by chance. A sample rejects each in constant time."""
        step = -(-len(self.corners) // MAX_NEARBY_SAMPLE)
        return step * int((iou(self.corners[::step], box) > NEARBY_IOU).sum() - 1)

    def _shows_movement(
        self, occasions: Sequence[np.ndarray], is_displaced: np.ndarray, is_in_place: np.ndarray
    ) -> bool:
        """Whether the object arrives or leaves on many occasions, or around a single rest."""
        # A frame that also shows the object in place is no evidence that it has moved.
        moved_at = np.setdiff1d(self.seconds[is_displaced], self.seconds[is_in_place])
        starts, ends = (self.seconds[[x[i] for x in occasions]] for i in (0, -1))
        first = moved_at.searchsorted(starts - MOVEMENT_SECONDS)
        has_moved = moved_at.searchsorted(ends + MOVEMENT_SECONDS, "right") > first
        is_rest = ends[-1] - starts[0] <= MAX_REST_SECONDS and has_moved[[0, -1]].any()
        return bool(is_rest or has_moved.mean() > MAX_MOVEMENT_FRACTION)


def _cluster_boxes(corners: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the sorted indices of disjoint clusters of ``MIN_OCCASIONS`` or more boxes."""
    unique, inverse, counts = np.unique(corners, axis=0, return_inverse=True, return_counts=True)
    copies = np.split(np.argsort(inverse), counts.cumsum()[:-1])
    # No edge of a box above CLUSTER_IOU lies further from the first box's edge than this.
    radii = (1 / CLUSTER_IOU - 1) * (unique[:, 2:] - unique[:, :2]).max(1)
    tree = KDTree(unique)
    distances, neighbors = tree.query(
        unique, range(1, min(MIN_OCCASIONS, len(unique)) + 1), p=np.inf
    )
    support = sum(counts[x] * (iou(unique[x], unique) > CLUSTER_IOU) for x in neighbors.T)
    # Starting where the boxes are densest puts each first box near the middle of its cluster.
    order = np.lexsort([distances[:, -1], -counts])
    is_free = np.ones(len(unique), bool)
    for first in order[support[order] >= MIN_OCCASIONS].tolist():
        if is_free[first]:
            members = np.array(tree.query_ball_point(unique[first], radii[first], p=np.inf))
            members = members[is_free[members]]
            members = members[iou(unique[members], unique[first]) > CLUSTER_IOU]
            is_free[members] = False
            if counts[members].sum() >= MIN_OCCASIONS:
                yield np.sort(np.concatenate([copies[i] for i in members]))
