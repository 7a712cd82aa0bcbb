"""CUDA's random streams in plain numpy, computed element by element."""

import numpy as np
import torch

LOW = np.uint64(0xFFFFFFFF)
HALF = np.uint64(32)


def philox(seed, counter, thread, rounds=10):
    """Philox4x32's four words, stacked on the first axis."""
    counter, thread = np.broadcast_arrays(np.uint64(counter), np.uint64(thread))
    a, b, c, d = counter & LOW, counter >> HALF, thread & LOW, thread >> HALF
    for step in range(rounds):
        low_key = np.uint64((seed + step * 0x9E3779B9) % 2**32)
        high_key = np.uint64(((seed >> 32) + step * 0xBB67AE85) % 2**32)
        x, y = a * np.uint64(0xD2511F53), c * np.uint64(0xCD9E8D57)
        a, b, c, d = (y >> HALF) ^ b ^ low_key, y & LOW, (x >> HALF) ^ d ^ high_key, x & LOW
    return np.stack([a, b, c, d])


def unit(words):
    return words.astype(np.float32) * np.float32(2**-32) + np.float32(2**-33)


def unit_double(low, high):
    return (low ^ (high << np.uint64(21))).astype(np.float64) * 2.0**-53 + 2.0**-54


def default_generator(device):
    module = torch.get_device_module(device)
    return module.default_generators[module.current_device()]


class Stream:
    """Starts at the device's state, and follows it from draw to draw."""

    def __init__(self, device):
        self.generator = default_generator(device)
        self.seed, self.offset = self.generator.initial_seed(), self.generator.get_offset()
        card = torch.get_device_module(device).get_device_properties()
        self.most_threads = card.multi_processor_count * card.max_threads_per_multi_processor

    def is_in_step(self):
        return self.generator.get_offset() == self.offset

    def reserve(self, words):
        counter = self.offset // 4
        self.offset += -(-words // 4) * 4
        return counter

    def launch(self, count, per_draw):
        threads = min(-(-count // 256) * 256, self.most_threads)
        return threads, self.reserve(4 * -(-count // (threads * per_draw)))

    def draws(self, count, per_draw):
        """Each element's four words, and which of the draw's values it takes."""
        threads, counter = self.launch(count, per_draw)
        step, thread = np.divmod(np.arange(count), threads)
        return philox(self.seed, np.uint64(counter) + np.uint64(step // per_draw), thread), (
            step % per_draw
        )

    def words(self, count):
        words, slot = self.draws(count, 4)
        return np.choose(slot, words)

    def long_words(self, count):
        words, slot = self.draws(count, 2)
        return np.choose(slot, words[0::2] << HALF | words[1::2])

    def units(self, count, dtype=torch.float32):
        if dtype != torch.float64:
            return torch.from_numpy(unit(self.words(count)))
        words, slot = self.draws(count, 2)
        return torch.from_numpy(np.choose(slot, unit_double(words[0::2], words[1::2])))

    def normals(self, count, dtype=torch.float32):
        """In float64, from the radius and angle as CUDA rounds them."""
        if dtype == torch.float64:
            words, slot = self.draws(count, 2)
            radial, angle = unit_double(*words[:2]), 2 * np.pi * unit_double(*words[2:])
        else:
            words, slot = self.draws(count, 4)
            radial = unit(np.choose(slot // 2, words[0::2])).astype(np.float64)
            steps = np.choose(slot // 2, words[1::2]).astype(np.float32).astype(np.float64)
            step = float(np.float32(2 * np.pi)) * 2.0**-32
            angle = (steps * step + step / 2).astype(np.float32).astype(np.float64)
        turn = np.where(slot % 2 == 0, np.sin(angle), np.cos(angle))
        return torch.from_numpy(np.sqrt(-2 * np.log(radial)) * turn)

    def dropout_units(self, count, width):
        """For a kernel whose threads load `width` adjacent elements at once."""
        if width == 1:
            return self.units(count)
        threads, counter = self.launch(count, 4)
        load, within = np.divmod(np.arange(count), width)
        step, thread = np.divmod(load, threads)
        words = philox(self.seed, counter + step * -(-width // 4) + within // 4, thread)
        return torch.from_numpy(unit(np.choose(within % 4, words)))
