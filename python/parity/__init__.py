"""Records a PyTorch trainer for the `parity` command, and reads traces into NumPy."""

from parity.boxes import Split
from parity.errors import RecordError, TraceError
from parity.reader import Trace
from parity.recorder import Recorder

__all__ = ["RecordError", "Recorder", "Split", "Trace", "TraceError"]
