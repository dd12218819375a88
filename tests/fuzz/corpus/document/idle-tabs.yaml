	# note
a:
	
  b: |
    c
