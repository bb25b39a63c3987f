# Adaptation and prediction at a half and a quarter of the backbone's side.
cdtrans: {}
cdtrans_half: {base: cdtrans, resolution: 0.5}
cdtrans_quarter: {base: cdtrans, resolution: 0.25}
pcam: {}
pcam_half: {base: pcam, resolution: 0.5}
pcam_quarter: {base: pcam, resolution: 0.25}
