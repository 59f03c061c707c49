// A thread of control with its own stack, which runs only when it is switched to.
#pragma once

#include <cstddef>

#if defined(__x86_64__) && defined(__linux__) && !defined(NC_PORTABLE_FIBRES)

// swapcontext would make a system call at every shuffle. The jump, in place of a return, keeps the
// processor from mispredicting it.
extern "C" void nc_switch_stacks(void** from, void* to);
asm(R"(
  .text
  .hidden nc_switch_stacks
  .globl nc_switch_stacks
nc_switch_stacks:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  pop %rax
  jmp *%rax
)");

class Fibre {
 public:
  // `entry` must never return.
  void start(char* stack, size_t size, void (*entry)()) {
    void** top = reinterpret_cast<void**>(stack + size);
    top[-1] = nullptr;
    top[-2] = reinterpret_cast<void*>(entry);
    saved_ = top - 8;
  }

  void switch_to(Fibre& other) { nc_switch_stacks(&saved_, other.saved_); }

 private:
  void* saved_;
};

#else

#include <ucontext.h>

class Fibre {
 public:
  void start(char* stack, size_t size, void (*entry)()) {
    getcontext(&context_);
    context_.uc_stack.ss_sp = stack;
    context_.uc_stack.ss_size = size;
    makecontext(&context_, entry, 0);
  }

  void switch_to(Fibre& other) { swapcontext(&context_, &other.context_); }

 private:
  ucontext_t context_;
};

#endif
