"""Kaldi's 80-dimensional MFCC and filterbank features.

They equal `compute-mfcc-feats --num-mel-bins=80 --num-ceps=80 --use-energy=false --dither=0` and
`compute-fbank-feats --num-mel-bins=80 --dither=0`. The window and the mel filters are kaldi-native-fbank's;
applying them to all frames at once is several times faster than its frame-by-frame extractor.
"""

import functools
import zlib

import kaldi_native_fbank as knf
import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

from espnet_dropdim.data import DIMENSIONS

FRAME, HOP, FFT = 400, 160, 512
_FRAMES_AT_ONCE = 256  # so that the work stays in the processor's cache


@functools.cache
def _matrices() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The window, the mel filters (frequency, bin), and the liftered cosine transform (bin, coefficient)."""
    frames, bins = knf.FrameExtractionOptions(), knf.MelBanksOptions()
    bins.num_bins = DIMENSIONS
    lifter = 1 + 11 * np.sin(np.pi * np.arange(DIMENSIONS) / 22)
    cepstra = scipy.fft.dct(np.eye(DIMENSIONS), norm="ortho") * lifter
    window, mel = knf.FeatureWindowFunction(frames).window, knf.MelBanks(bins, frames).get_matrix().T
    return np.array(window, np.float32), np.ascontiguousarray(mel, np.float32), cepstra.astype(np.float32)


def dither_silence(samples: np.ndarray, seed: str) -> np.ndarray:
    """Add unit noise to each frame of digital silence, whose log energy would be a huge outlier.

    Sound is left as it is, so it still gives Kaldi's features, and `seed` makes the noise repeat.
    """
    block = FRAME - 2 * HOP  # frames start and end on these blocks
    blocks = samples[: len(samples) // block * block].reshape(-1, block)
    silent = sliding_window_view((blocks == blocks[:, :1]).all(1) | (np.abs(blocks) < 0.5).all(1), FRAME // block).all(
        1
    )
    if not silent.any():
        return samples
    chosen = np.flatnonzero(np.repeat(np.convolve(silent, np.ones(FRAME // block)) > 0, block))
    samples = samples.copy()
    samples[chosen] += np.random.default_rng(zlib.crc32(seed.encode())).standard_normal(len(chosen), np.float32)
    return samples


def compute_features(samples: np.ndarray, kind: str, seed: str = "") -> np.ndarray:
    """(frames, 80) of `mfcc` or `fbank`, from 16 kHz samples in [-1, 1]. A clip under 25 ms is padded to one frame."""
    window, mel, cepstra = _matrices()
    samples = np.pad(samples.astype(np.float32, copy=False) * 32768, (0, max(0, FRAME - len(samples))))
    all_frames = sliding_window_view(dither_silence(samples, seed), FRAME)[::HOP]
    energies = np.empty((len(all_frames), DIMENSIONS), np.float32)
    for start in range(0, len(all_frames), _FRAMES_AT_ONCE):
        frames = all_frames[start : start + _FRAMES_AT_ONCE]
        frames = frames - frames.mean(1, keepdims=True)
        frames.ravel()[1:] -= np.float32(0.97) * frames.ravel()[:-1]  # spoils only sample 0, where the window is 0
        frames *= window
        power = np.square(np.abs(scipy.fft.rfft(frames, FFT)))
        np.matmul(power[:, : len(mel)], mel, out=energies[start : start + _FRAMES_AT_ONCE])
    fbank = np.log(np.maximum(energies, np.finfo(np.float32).eps))
    return fbank @ cepstra if kind == "mfcc" else fbank
