"""The three figures of the paper. `make figures` draws them; they are not in the wheel."""
