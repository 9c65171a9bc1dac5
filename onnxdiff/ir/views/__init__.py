"""Constants as lazy views of stored bytes."""
