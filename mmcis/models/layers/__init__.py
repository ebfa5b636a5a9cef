"""Operations that the detectors share."""
