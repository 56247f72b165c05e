"""Checks a request before anything is queued: first its shape, then each node against its spec."""

from execution.validation.envelope import Envelope, read_envelope
from execution.validation.problems import Rejected
from execution.validation.prompt import Validated, validate

__all__ = ["Envelope", "Rejected", "Validated", "read_envelope", "validate"]
