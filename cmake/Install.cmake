install(TARGETS gpuform gpuform-agent)
