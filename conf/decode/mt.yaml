beam_size: 10
penalty: 0.8  # a bonus for each token. The recipes replace it with `auto`
ctc_weight: 0.0

# A hypothesis may hold maxlenratio tokens per source token, plus maxlen_margin.
# End detection stops the search long before that.
maxlenratio: 3.0
maxlen_margin: 20
end_detect: true
