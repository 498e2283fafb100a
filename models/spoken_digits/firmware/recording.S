/* Stands in for a microphone: the samples of digits.wav, which follow its 44-byte header. */
    .section .rodata
    .balign 2
    .global recording, recording_end
recording:
    .incbin "digits.wav", 44
recording_end:
