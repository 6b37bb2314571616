"""An emulated Object Storage Service that speaks the wire protocol to unmodified SDKs."""

from .auth import TokenExpired
from .bucket import Bucket
from .call import RequestRecord
from .faults import Fault, Faults
from .service import OssService

__all__ = ["Bucket", "Fault", "Faults", "OssService", "RequestRecord", "TokenExpired"]
