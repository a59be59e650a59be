"""The recorder, the journal, the events and the scheduler. It knows no instrument."""
