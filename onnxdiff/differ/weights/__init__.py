"""Whether two constants hold the same values, streamed in bounded memory."""
