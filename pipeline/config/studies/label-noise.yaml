# A share of the pseudo-labels is made wrong on purpose.
cdtrans: {}
cdtrans_noise_10: {base: cdtrans, pairing: {label_noise: 0.1}}
cdtrans_noise_20: {base: cdtrans, pairing: {label_noise: 0.2}}
cdtrans_noise_30: {base: cdtrans, pairing: {label_noise: 0.3}}
cdtrans_noise_40: {base: cdtrans, pairing: {label_noise: 0.4}}
cdtrans_noise_50: {base: cdtrans, pairing: {label_noise: 0.5}}
pcam: {}
pcam_noise_10: {base: pcam, pairing: {label_noise: 0.1}}
pcam_noise_20: {base: pcam, pairing: {label_noise: 0.2}}
pcam_noise_30: {base: pcam, pairing: {label_noise: 0.3}}
pcam_noise_40: {base: pcam, pairing: {label_noise: 0.4}}
pcam_noise_50: {base: pcam, pairing: {label_noise: 0.5}}
