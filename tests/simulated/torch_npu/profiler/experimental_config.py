from .._C import _profiler


class _ExperimentalConfig:
    def __init__(self, profiler_level="Level0", aic_metrics=None, msprof_tx=False, mstx=False):
        self._profiler_level = profiler_level
        self._aic_metrics = aic_metrics
        self._msprof_tx = msprof_tx
        self._mstx = mstx

    def __call__(self):
        marks = self._msprof_tx or self._mstx
        return _profiler._ExperimentalConfig(trace_level=self._profiler_level, msprof_tx=marks)
