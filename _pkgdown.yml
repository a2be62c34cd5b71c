destination: .build/site
template:
  bootstrap: 5

articles:
  - title: Start
    navbar: ~
    contents: [installing, gpu]
  - title: Memory
    navbar: Memory
    contents: [memory, diagnosis, out-of-memory]
  - title: ConvLSTM and forecasting
    navbar: ConvLSTM and forecasting
    contents: [torchmem, convlstm, architectures, own-data, forecasting, radar, large-rasters]

reference:
  - title: ConvLSTM modules
    contents: [nn_convlstm, nn_convlstm_cell, nn_convgru, nn_time_distributed, convlstm_import]
  - title: Forecasting arrays and rasters
    contents: [convlstm_fit, predict.convlstm_fit, convlstm_score, convlstm_hindcast, convlstm_fit-methods, convlstm_last_fit, as_nn_module, moving_beams]
  - title: Keep memory flat
    contents: [mem_manage, luz_callback_memory, nn_checkpoint, mem_microbatch, optim_offload]
  - title: Measure and explain it
    contents: [mem_stats, mem_epoch, mem_report, mem_diagnose, mem_holders, mem_explain, mem_estimate, mem_profile, torchmem_bytes, torchmem_log]
  - title: Installation
    contents: [torchmem_sitrep, torchmem_check]
