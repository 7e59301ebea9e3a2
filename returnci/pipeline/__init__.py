"""From a subject and a question to an answer: the table of methods, reports, certificates."""
