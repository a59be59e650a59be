"""Books every second of a run once, to an account. All figures by line or by cause start here."""

from stepprof.analysis.ledger.accounts import Account, Ledger
from stepprof.analysis.ledger.booking import book, book_device

__all__ = ["Account", "Ledger", "book", "book_device"]
