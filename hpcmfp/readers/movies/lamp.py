"""How brightly each frame of grey footage is lit, as told by the pixels that gas has not reached."""

from collections.abc import Sequence

import numpy as np

DARK = 0.25  # a frame with less of the usual light is not used

_SAMPLES = 4096
_LEAST_SAMPLES = 32  # that must still be water for the light to be measured
_LEAST_SHARE = 0.05  # the same, as a share of all the samples
_IGNORED = 0.1  # of the contrast: a smaller change of light is left alone, and so steady footage is read as it is
_UNEVEN = 0.25  # ratios whose middle half spreads further are not one lamp's doing


def _is_even(ratios: np.ndarray) -> bool:
    quarter, median, three_quarters = ratios[len(ratios) * np.arange(1, 4) // 4]
    return bool(three_quarters - quarter <= _UNEVEN * median)


class Lamp:
    """A frame's level is its brightness over `reference`'s, in the pixels of `water` that the last frame left clear.

    `contrast` is the share by which gas must differ from water: negative if gas is darker.
    """

    def __init__(self, reference: np.ndarray, water: np.ndarray, contrast: float) -> None:
        lit = np.flatnonzero(water)
        self._pixels = np.unravel_index(lit[:: len(lit) // _SAMPLES + 1], water.shape)
        self._reference = reference[self._pixels].astype(float)
        self._is_clear = np.ones(len(self._reference), bool)
        self._towards_gas = 1 if contrast > 0 else -1
        self._contrast = min(abs(contrast), 0.5)
        self._level = 1.0
        self._far_from_gas = 1.0  # the ratio that 95% of the samples lie on the gas's side of
        self.levels: list[float] = []

    def _ratios(self, frame: np.ndarray) -> np.ndarray:
        return np.sort((frame[self._pixels] / self._reference)[self._is_clear])

    def can_follow(self, frames: Sequence[np.ndarray]) -> bool:
        """Whether most of these frames show the reference's scene, with enough water to measure."""
        if len(self._reference) < _LEAST_SAMPLES:
            return False
        even = sum(_is_even(self._ratios(frame)) for frame in frames)
        return even > len(frames) / 2

    def measure(self, frame: np.ndarray) -> float | None:
        """The factor to divide the frame by, or None if it is dark. Where the frame does not tell, the level stays."""
        ratios = self._ratios(frame)
        is_dark = False
        if len(ratios) >= max(_LEAST_SAMPLES, _LEAST_SHARE * len(self._is_clear)):
            median = float(ratios[len(ratios) // 2])
            far_from_gas = ratios[:: self._towards_gas][len(ratios) // 20]
            is_lamp = not self._is_flood(median, far_from_gas)
            is_dark = is_lamp and median < DARK
            if is_lamp and not is_dark and _is_even(ratios):
                # A mean is finer than the median of whole numbers.
                middle = ratios[2 * len(ratios) // 5 : 3 * len(ratios) // 5 + 1]
                self._level = float(middle[np.abs(middle - median) <= self._contrast * median].mean())
                self._far_from_gas = far_from_gas
        self.levels.append(median if is_dark else self._level)
        return None if is_dark else float(self._factors(self._level))

    def _is_flood(self, median: float, far_from_gas: float) -> bool:
        """A lamp changes all pixels. Gas that covers most of them at once leaves some as they were."""
        moved = (median - self._level) * self._towards_gas
        others_moved = (far_from_gas - self._far_from_gas) * self._towards_gas
        return moved > self._contrast * self._level / 2 and others_moved < moved / 2

    def _factors(self, levels: np.ndarray | float) -> np.ndarray:
        ignored = 1 + _IGNORED * self._contrast
        return levels / np.clip(levels, 1 / ignored, ignored)

    def exclude(self, gas: np.ndarray) -> None:
        self._is_clear = ~gas[self._pixels]

    @property
    def dark_frames(self) -> np.ndarray:
        """Counted from the first frame that was measured."""
        return np.flatnonzero(np.array(self.levels) < DARK)

    def notes(self, first_frame: int) -> list[str]:
        notes = []
        levels = np.delete(self.levels, self.dark_frames)
        if (self._factors(levels) != 1).any():
            notes.append(
                f"The light varies from {levels.min():.1%} to {levels.max():.1%} of its usual level, and each frame is "
                "corrected for that. movie.lamp = false turns this off."
            )
        if len(dark := self.dark_frames + first_frame):
            listed = ", ".join(map(str, dark[:5])) + ", ..." * (len(dark) > 5)
            notes.append(f"Dark frames ({len(dark):,} in all: {listed}) are read as repeats of the frame before.")
        return notes
