"""What the processors of one instruction set share: intrinsics, compiler flags, toolchain and assembly syntax."""
