"""The parts of a report. Each says what it adds to the JSON, the tables and the findings."""
