#pragma once

#include <cstddef>

#include "tests/emulator/device/memory.h"
#include "tests/emulator/threads.h"

// A block's shared memory: its poison, its races, its banks and the copies that are on their way.
namespace stagecraft::emulator {

// Before each block.
void poison_shared_memory(std::size_t dynamic_bytes);

// Notes an access by the running thread, from `code`. It is a fault if it conflicts with another
// thread's and no barrier lies between them. False for other memory.
bool touch_shared(const void* data, std::size_t bytes, Access access, const void* code);

void count_bank_conflicts(const Lanes<void>& addresses, int bytes);

// When a thread returns.
void drop_async_copies();

// Reads as the tensor cores do, which see only the writes that have been published to them.
void read_published(std::uint32_t address, void* to, std::size_t bytes);

}  // namespace stagecraft::emulator
