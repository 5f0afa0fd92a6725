"""Estimators that follow scikit-learn's conventions."""

from covgeo._lazy import lazy_names as _lazy_names

_HOMES = {
    "Covariances": "._covariances",
    "GeodesicFlowClassifier": "._flow_classifier",
    "GeodesicFlowKernel": "._flow",
    "KMeans": "._kmeans",
    "KNeighborsClassifier": "._neighbors",
    "LargeMarginMetric": "._large_margin",
    "MDM": "._mdm",
    "OutlierDetector": "._outliers",
    "Recenter": "._recenter",
    "SampledGeodesicFlow": "._flow",
    "TangentSpace": "._tangent",
    "TraceRatioMetric": "._trace_ratio",
}
__all__ = list(_HOMES)
__getattr__, __dir__ = _lazy_names(__name__, _HOMES)
